package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"fairlead/pkg/identity"
)

const (
	originFile    = "control-plane.json"
	enrollTimeout = time.Minute
)

// origin is where a bundle got its certificate. It is kept in the bundle, so that a timer needs no settings.
type origin struct {
	Address         string `json:"address"`
	ServerName      string `json:"serverName"`
	LifetimeSeconds int64  `json:"lifetimeSeconds"`
}

func (o origin) save(dir string) error {
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, originFile), text, 0o600)
}

func newRenewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "renew",
		Short:   "Renew the certificate and roots in a bundle",
		Long:    "Renew the certificate and roots in a bundle, while the certificate is valid. A running client takes them up by itself.",
		Example: "  controlplane bootstrap renew --bundle /var/lib/fairlead-vm",
		Args:    cobra.NoArgs,
	}
	dir := cmd.Flags().String("bundle", "", "`folder` that 'controlplane bootstrap' filled")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *dir == "" {
			return errors.New("--bundle must name the folder to renew")
		}
		var from origin
		text, err := os.ReadFile(filepath.Join(*dir, originFile))
		if err == nil {
			err = json.Unmarshal(text, &from)
		}
		if err != nil {
			return fmt.Errorf("%s is not a bundle with a certificate: %w", *dir, err)
		}
		_, err = enroll(cmd, identity.Enrollment{
			Address: from.Address, ServerName: from.ServerName, Dir: *dir, Lifetime: time.Duration(from.LifetimeSeconds) * time.Second,
		})
		return err
	}
	return cmd
}

func enroll(cmd *cobra.Command, enrollment identity.Enrollment) (identity.Caller, error) {
	ctx, cancel := context.WithTimeout(cmd.Context(), enrollTimeout)
	defer cancel()
	caller, err := identity.Enroll(ctx, enrollment)
	if err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s has a certificate for %s until %s\n",
			enrollment.Dir, caller.Identity, caller.Expires.Format(time.RFC3339))
	}
	return caller, err
}
