package authz_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"fairlead/test/rig"
)

// adminsOnly is a gRPC authorizer.
type adminsOnly struct{}

func (adminsOnly) Check(_ context.Context, request *authv3.CheckRequest) (*authv3.CheckResponse, error) {
	verdict := codes.PermissionDenied
	if strings.HasSuffix(request.GetAttributes().GetSource().GetPrincipal(), "/sa/admin") {
		verdict = codes.OK
	}
	return &authv3.CheckResponse{Status: status.New(verdict, "").Proto()}, nil
}

// askForKey is an HTTP authorizer, which tells what it was asked.
func askForKey(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("X-Asked", fmt.Sprint(r.URL.Path, " ", r.Header.Get("X-Fixed"), " ", r.Header.Get("X-Private"), " ", string(body)))
	w.Header().Set("X-Hint", "key")
	if r.Header.Get("X-Key") != "right" {
		w.WriteHeader(http.StatusPaymentRequired)
	}
}

func (w *world) testAuthorizers(t *testing.T) {
	listen := func() net.Listener {
		listener, err := net.Listen("tcp", rig.FreshIP()+":4000")
		rig.Check(t, err)
		return listener
	}
	keys := &httptest.Server{Listener: listen(), Config: &http.Server{Handler: http.HandlerFunc(askForKey), ReadHeaderTimeout: rig.Patience}}
	keys.Start()
	defer keys.Close()
	admins, adminsListener := grpc.NewServer(), listen()
	authv3.RegisterAuthorizationServer(admins, adminsOnly{})
	go func() { _ = admins.Serve(adminsListener) }()
	defer admins.Stop()

	// The sidecar's scope does not take in their namespace, and no route of the gateway names them.
	w.Put(t, "authorizers", documents(
		serviceEntry("auth", "keys.test", "HTTP", keys.Listener.Addr().String()),
		serviceEntry("auth", "admins.test", "GRPC", adminsListener.Addr().String()),
		serviceEntry("auth", "down.test", "HTTP", rig.FreshIP()+":4000"),
		meshConfig(`
extensionProviders:
- name: keys
  envoyExtAuthzHttp:
    service: keys.test
    port: 4000
    pathPrefix: /check
    includeRequestHeadersInCheck: ["X-K*"]
    includeAdditionalHeadersInCheck: {x-fixed: fixed}
    includeRequestBodyInCheck: {maxRequestBytes: 3, allowPartialMessage: true}
    headersToUpstreamOnAllow: [x-asked]
    headersToDownstreamOnAllow: ["*-hint"]
    headersToDownstreamOnDeny: [x-hint]
- {name: admins, envoyExtAuthzGrpc: {service: auth/admins.test, port: 4000}}
- {name: down, envoyExtAuthzHttp: {service: down.test, port: 4000, statusOnError: "503"}}
- {name: lenient, envoyExtAuthzGrpc: {service: down.test, port: 4000, failOpen: true}}
- {name: missing, envoyExtAuthzGrpc: {service: bank/admins.test, port: 4000, failOpen: true}}
- {name: broken, envoyExtAuthzHttp: {service: keys.test, port: 4000, includeAdditionalHeadersInCheck: {a: "%NOTHING%"}}}
`)))
	custom := func(provider, rule string) string {
		return policy(provider, fmt.Sprintf("action: CUSTOM, provider: {name: %s}, rules: [%s]", provider, rule))
	}

	t.Run("requests", func(t *testing.T) {
		policies := []string{deny(from("namespaces: [bank]"))}
		for _, provider := range []string{"keys", "admins", "down", "lenient", "missing", "broken", "unknown"} {
			policies = append(policies, custom(provider, to("paths: ['/"+provider+"/*']")))
		}
		w.enforce(t, policies...)
		w.expectEnvoys(t, map[int][]string{
			http.StatusOK:                 {"web", "web /keys/a x-key=right", "admin /admins/a", "web /lenient/a"},
			http.StatusPaymentRequired:    {"web /keys/a", "web //keys/a"},
			http.StatusForbidden:          {"web /admins/a", "teller /keys/a x-key=right", "admin /missing/a", "web /broken/a x-key=right", "web /unknown/a"},
			http.StatusServiceUnavailable: {"web /down/a"},
		})
		allowed, err := w.send(w.sidecar, httpPort, "web /keys/a x-key=right x-private=1 body=abcdef")
		rig.Check(t, err)
		denied, err := w.send(w.gateway, httpPort, "web /keys/a")
		rig.Check(t, errors.Join(err,
			equal("what the backend was told", allowed.echo.Header.Get("X-Asked"), "/check/keys/a fixed  abc"),
			equal("the body", allowed.echo.Body, "abcdef"),
			equal("what an allowed client was told", allowed.header.Get("X-Hint")+allowed.header.Get("X-Asked"), "key"),
			equal("what a denied client was told", denied.header.Get("X-Hint")+denied.header.Get("X-Asked"), "key")))
		rig.Eventually(t, func() error {
			return errors.Join(w.expectGRPC(codes.PermissionDenied, "admin /admins/a"), w.expectGRPC(codes.OK, "web"))
		})
		w.awaitReport(t, "shop/unknown", "no usable authorizer")
		w.awaitReport(t, "extensionProviders[5]", "left out")
		w.awaitReport(t, "shop/missing", "see no service")
		w.awaitReport(t, "shop/admins", "gRPC servers cannot ask")
	})

	for provider, admitted := range map[string]string{"admins": "admin", "keys": ""} {
		t.Run("connections and "+provider, func(t *testing.T) {
			w.enforce(t, custom(provider, to("ports: ['9000', '9001']")))
			rig.Eventually(t, func() error {
				return errors.Join(w.expectTCP(w.sidecar, tcpPort, admitted), w.expectTCP(w.gateway, tcpPort, admitted), w.expectTCP(w.sidecar, undeclaredPort+1, everyone))
			})
		})
	}
}
