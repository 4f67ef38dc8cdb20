package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"fairlead/pkg/identity"
	"fairlead/pkg/identity/rootcert"
)

// issuer is an operator's access to what a control plane trusts: its state folder, or its cluster.
type issuer struct {
	stateDir, kubeconfig string
}

func (i *issuer) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&i.stateDir, "state-dir", "", "state `folder` of a stand-alone control plane, to issue the token from")
	cmd.Flags().StringVar(&i.kubeconfig, "kubeconfig", "", "`file` that names the cluster to issue the token from")
	cmd.MarkFlagsMutuallyExclusive("state-dir", "kubeconfig")
}

func (i *issuer) client() (kubernetes.Interface, error) {
	config, err := kubernetesConfig(i.kubeconfig)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func (i *issuer) token(ctx context.Context, namespace, account string, lifetime time.Duration) (string, time.Time, error) {
	if i.stateDir != "" {
		key, err := identity.ReadTokenKey(i.stateDir)
		if err != nil {
			return "", time.Time{}, err
		}
		return key.Issue(namespace, account, lifetime)
	}
	client, err := i.client()
	if err != nil {
		return "", time.Time{}, err
	}
	return identity.RequestToken(ctx, client.CoreV1(), namespace, account, lifetime)
}

func (i *issuer) roots(ctx context.Context, namespace string) (string, error) {
	if i.stateDir != "" {
		roots, err := os.ReadFile(filepath.Join(i.stateDir, identity.RootsFile))
		return string(roots), err
	}
	client, err := i.client()
	if err != nil {
		return "", err
	}
	published, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, rootcert.ConfigMapName, meta.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("reading the mesh's roots: %w", err)
	}
	return published.Data[rootcert.DataKey], nil
}

func newTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Issue the token with which a VM or gateway first proves its identity",
		Example: `  controlplane token --state-dir /var/lib/fairlead --namespace shop --service-account cart > token
  controlplane token --kubeconfig ~/.kube/config --namespace shop --service-account cart --lifetime 10m`,
		Args: cobra.NoArgs,
	}
	var from issuer
	from.addFlags(cmd)
	cmd.MarkFlagsOneRequired("state-dir", "kubeconfig")
	namespace := cmd.Flags().StringP("namespace", "n", "default", "namespace of the identity")
	account := cmd.Flags().String("service-account", "default", "service account of the identity")
	lifetime := cmd.Flags().Duration("lifetime", time.Hour, "how long the token is valid")
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		token, expires, err := from.token(cmd.Context(), *namespace, *account, *lifetime)
		if err != nil {
			return err
		}
		return output.print(cmd.OutOrStdout(), map[string]any{"token": token, "expires": expires}, func(w io.Writer) error {
			_, err := fmt.Fprintln(w, token)
			return err
		})
	}
	return cmd
}
