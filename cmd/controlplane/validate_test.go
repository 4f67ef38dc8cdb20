package main

import (
	"io"
	"strings"
	"testing"
)

func TestValidateExitCodesAndOutput(t *testing.T) {
	const (
		rule    = "apiVersion: networking.istio.io/v1\nkind: DestinationRule\nmetadata: {name: cart}\nspec:\n"
		valid   = rule + "  host: cart\n"
		warned  = valid + "  trafficPolicy: {outlierDetection: {consecutiveErrors: 1}}\n"
		invalid = valid + "  subsets: [{name: a_b}]\n"
		dump    = `
apiVersion: v1
kind: List
items:
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata:
    name: shop
    annotations:
      nginx.ingress.kubernetes.io/enable-cors: "true"
      nginx.ingress.kubernetes.io/server-snippet: deny all;
  spec: {ingressClassName: nginx, defaultBackend: {service: {name: shop, port: {number: 80}}}}
`
	)
	for _, c := range []struct {
		args, stdin string
		code        int
		output      string
	}{
		{"-f - --strict", valid, 0, "objects: 1, errors: 0, warnings: 0\n"},
		{"-f -", warned, 0, "warning: <stdin>:6: "},
		{"-f - --strict", warned, 1, "warnings: 1"},
		{"-f -", invalid, 1, "error: <stdin>:6: DestinationRule default/cart: spec.subsets[0].name: "},
		{"-f - -o json", invalid, 1, `"spec.subsets[0].name"`},
		{"-f - -o yaml", valid, 0, "problems: []"},
		{"-f -", dump, 1, "Ingress default/shop: refused\n  honoured  nginx.ingress.kubernetes.io/enable-cors\n  refused   nginx"},
		{"-f -", dump, 1, "error: <stdin>:11: Ingress default/shop: metadata.annotations.nginx.ingress.kubernetes.io/server-snippet: "},
		{"-f - -o yaml", dump, 1, "outcome: honoured"},
		{"-f -", "a: [", 1, "error: <stdin>:"},
		{"-f absent.yaml", "", 2, ""},
		{"-f - -o xml", valid, 2, ""},
		{"--strict", "", 2, ""},
	} {
		var output strings.Builder
		cmd := newRootCommand()
		cmd.SetArgs(strings.Fields("validate " + c.args))
		cmd.SetIn(strings.NewReader(c.stdin))
		cmd.SetOut(&output)
		cmd.SetErr(io.Discard)
		if code := run(t.Context(), cmd); code != c.code || !strings.Contains(output.String(), c.output) {
			t.Errorf("validate %s: want exit %d and %q, got %d and:\n%s", c.args, c.code, c.output, code, &output)
		}
	}
}
