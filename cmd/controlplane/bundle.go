package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fairlead/pkg/envoy"
	"fairlead/pkg/identity"
	"fairlead/pkg/model"
)

const bundleHelp = `By default the client uses the plaintext port, and has no identity. With --bundle it uses the TLS port, and the
bootstrap goes into that folder together with the mesh's roots and a certificate, by default for 90 days. The certificate
is obtained with a token: from --token-file, or issued on the spot with --state-dir or --kubeconfig. With none of
these, the certificate in the folder is renewed. 'controlplane bootstrap renew' does only that.`

// bundle is a folder with all that a client needs in order to connect over TLS.
type bundle struct {
	dir, installDir      string
	serverName           string
	tokenFile, rootsFile string
	projectedToken       string
	lifetime             time.Duration
	issuer               issuer
}

func (b *bundle) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&b.dir, "bundle", "", "`folder` to write the bootstrap and its credentials to")
	flags.StringVar(&b.installDir, "install-dir", "", "`folder` in which the client will find the bundle (default: where it is written)")
	flags.StringVar(&b.serverName, "server-name", "istiod.istio-system.svc", "name in the control plane's certificate")
	flags.StringVar(&b.tokenFile, "token-file", "", "`file` with a token from 'controlplane token'")
	flags.StringVar(&b.rootsFile, "root-cert", "", "`file` with the mesh's roots (default: the issuer's, or the bundle's)")
	flags.DurationVar(&b.lifetime, "certificate-lifetime", identity.MaxLifetime, "how long the certificate lasts, and each of its renewals")
	b.issuer.addFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("token-file", "state-dir", "kubeconfig")
}

func (b *bundle) wantsTLS() bool {
	return b.tokenFile+b.rootsFile+b.projectedToken+b.installDir != "" || b.issuer != issuer{}
}

// prepare fills the folder with credentials, and points the bootstrap at them.
func (b *bundle) prepare(cmd *cobra.Command, bootstrap *envoy.Bootstrap, address string) error {
	installed, err := filepath.Abs(cmp.Or(b.installDir, b.dir))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	tls := envoy.BootstrapTLS{ServerName: b.serverName, Dir: installed, RootsFile: filepath.Join(installed, identity.RootsFile)}
	if b.projectedToken != "" {
		// The kubelet keeps both files current, so there is nothing to obtain.
		tls.TokenFile, tls.RootsFile = b.projectedToken, cmp.Or(b.rootsFile, "/var/run/secrets/istio/root-cert.pem")
		bootstrap.TLS = model.Some(tls)
		return nil
	}

	enrollment, err := b.enrollment(cmd, bootstrap.Node)
	if err != nil {
		return err
	}
	enrollment.Address = address
	caller, err := enroll(cmd, enrollment)
	if err != nil {
		return err
	}
	if err := (origin{address, b.serverName, int64(b.lifetime / time.Second)}).save(b.dir); err != nil {
		return err
	}
	tls.ClientFile = filepath.Join(installed, identity.ClientFile)
	bootstrap.TLS, bootstrap.Node.Namespace, bootstrap.Node.ServiceAccount = model.Some(tls), caller.Namespace, caller.ServiceAccount
	return nil
}

func (b *bundle) enrollment(cmd *cobra.Command, node envoy.Node) (e identity.Enrollment, err error) {
	if b.lifetime < time.Minute || b.lifetime > identity.MaxLifetime {
		return e, fmt.Errorf("--certificate-lifetime must be between 1m and %s", identity.MaxLifetime)
	}
	e = identity.Enrollment{ServerName: b.serverName, Dir: b.dir, Lifetime: b.lifetime}
	if b.issuer != (issuer{}) {
		// Ten minutes is the least that Kubernetes grants.
		if e.Token, _, err = b.issuer.token(cmd.Context(), node.Namespace, cmp.Or(node.ServiceAccount, "default"), 10*time.Minute); err != nil {
			return e, err
		}
		if e.Roots, err = b.issuer.roots(cmd.Context(), node.Namespace); err != nil {
			return e, err
		}
	}
	for into, file := range map[*string]string{&e.Token: b.tokenFile, &e.Roots: b.rootsFile} {
		if file != "" {
			text, err := os.ReadFile(file)
			if err != nil {
				return e, err
			}
			*into = string(text)
		}
	}
	e.Token = strings.TrimSpace(e.Token)
	return e, nil
}

// deliver prints the bootstrap and, if there is a bundle, writes all the files into it.
func (b *bundle) deliver(cmd *cobra.Command, bootstrap string, files map[string][]byte) error {
	if b.dir != "" {
		for name, content := range files {
			if err := os.WriteFile(filepath.Join(b.dir, name), content, 0o600); err != nil {
				return err
			}
		}
	}
	_, err := cmd.OutOrStdout().Write(files[bootstrap])
	return err
}
