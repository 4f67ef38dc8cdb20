package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	securityapi "istio.io/api/security/v1alpha1"

	"fairlead/pkg/identity"
	"fairlead/test/adsclient"
	"fairlead/test/rig"
)

// podTokens takes every valid token to be bound to the Pod "cart-1", as those of a kubelet are.
type podTokens struct{ identity.TokenVerifier }

func (p podTokens) Verify(ctx context.Context, token string) (identity.Caller, error) {
	caller, err := p.TokenVerifier.Verify(ctx, token)
	caller.PodName = "cart-1"
	return caller, err
}

func TestAPodsPoliciesHoldBeforeItIsKnownAndAfterItHasGone(t *testing.T) {
	t.Parallel()
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: default, labels: {app: %s}}}\n---\n"
	r := newReplica(t, nil, fmt.Sprintf(pod, "other", "other")+`{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy,
  metadata: {name: closed, namespace: default}, spec: {selector: {matchLabels: {app: cart}}, action: DENY, rules: [{}]}}`)
	r.authenticator.Tokens = podTokens{r.authenticator.Tokens}
	r.run()
	rig.Eventually(t, r.checkProbe)
	options := r.secure()
	options.Node.Name = "other"
	c := adsclient.Run(t, r.Addresses().SecureXDS, options)
	guarded := func() error {
		if !strings.Contains(c.Listener("virtualInbound").String(), "policy[closed]") {
			return errors.New("the inbound listener lacks the policy")
		}
		return nil
	}

	rig.Eventually(t, func() error {
		if err := c.Err(); err == nil || !strings.Contains(err.Error(), "default/cart-1 is not known") {
			return fmt.Errorf("before its Pod is known, the stream ends with %w", err)
		}
		return nil
	})
	wantSent(t, c)
	r.put(1, fmt.Sprintf(pod, "cart-1", "cart"))
	rig.Eventually(t, guarded)
	r.put(1, service("later", "10.2.0.1"))
	awaitAddress(t, c, "later", "10.2.0.1:80")
	rig.Eventually(t, c.Synced)
	rig.Check(t, guarded())
}

func TestAStrangerIsRefusedACertificateBeforeTheRequestIsRead(t *testing.T) {
	t.Parallel()
	r := startReplica(t, nil)
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	call, err := dial(t, r.Addresses().SecureXDS, r.secure().TLS).NewStream(ctx, &grpc.StreamDesc{ClientStreams: true},
		securityapi.IstioCertificateService_CreateCertificate_FullMethodName)
	rig.Check(t, err)
	if err := call.RecvMsg(new(securityapi.IstioCertificateResponse)); status.Code(err) != codes.Unauthenticated {
		t.Errorf("a call that has sent nothing ended with %v", err)
	}
}
