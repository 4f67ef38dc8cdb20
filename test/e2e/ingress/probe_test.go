package ingress_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"fairlead/test/rig"
)

// probe is a request, and what must become of it.
type probe struct {
	// url may leave out "http://".
	url, method string
	header      texts
	bodyBytes   int
	chunked     bool
	// from is the client's address, and serverName that of the connection if it is not the URL's host.
	from, serverName string
	client           *certificate

	// want is the name of a backend, a status, or refused.
	want string
	// uri and sees are what the backend receives. In sees and gets, "" stands for a header that is absent.
	uri  string
	sees texts
	// gets has parts of the response's headers.
	gets        texts
	certificate string
}

// refused is the outcome of a request that gets no response.
const refused = "refused"

type outcome struct {
	name     string
	echo     rig.Echo
	response *http.Response
	err      error
}

// dial connects to the gateway, whatever the host.
func (g *gateway) dial(ctx context.Context, from, address string) (net.Conn, error) {
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	return dialer.DialContext(ctx, "tcp", net.JoinHostPort(g.pod.IP, port))
}

// transport speaks HTTP/2 over TLS, as a browser does. Tests tell certificates apart by their names.
func (g *gateway) transport(p probe) *http.Transport {
	config := &tls.Config{ServerName: p.serverName, InsecureSkipVerify: true}
	if p.client != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &p.client.Certificate, nil }
	}
	return &http.Transport{
		TLSClientConfig: config, ForceAttemptHTTP2: true,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return g.dial(ctx, p.from, address) },
	}
}

func (g *gateway) send(p probe) outcome {
	transport := g.transport(p)
	defer transport.CloseIdleConnections()
	return sendOn(transport, p)
}

func sendOn(transport *http.Transport, p probe) outcome {
	if !strings.HasPrefix(p.url, "https://") {
		p.url = "http://" + p.url
	}
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, cmp.Or(p.method, http.MethodGet), p.url, strings.NewReader(strings.Repeat("x", p.bodyBytes)))
	if err != nil {
		return outcome{err: err}
	}
	if p.chunked {
		request.ContentLength = -1
	}
	for name, value := range p.header {
		request.Header[name] = []string{value}
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return outcome{name: refused, err: err}
	}
	defer response.Body.Close()
	o := outcome{name: fmt.Sprint(response.StatusCode), response: response}
	body, err := io.ReadAll(response.Body)
	if o.err = err; response.StatusCode == http.StatusOK && json.Unmarshal(body, &o.echo) == nil {
		o.name = o.echo.Backend
	}
	return o
}

func (p probe) judge(o outcome) error {
	if o.name != p.want {
		return errors.Join(fmt.Errorf("%s %s %v: got %s, want %s", p.method, p.url, p.header, o.name, p.want), o.err)
	}
	var faults []error
	compare := func(what, got, want string, holds bool) {
		if !holds {
			faults = append(faults, fmt.Errorf("%s: %s is %q, want %q", p.url, what, got, want))
		}
	}
	compare("the backend's URI", o.echo.URI, p.uri, p.uri == "" || p.uri == o.echo.URI)
	for name, want := range p.sees {
		got := strings.Join(o.echo.Header.Values(name), ",")
		if name == "Host" {
			got = o.echo.Host
		}
		compare("the request's "+name, got, want, got == want)
	}
	for name, want := range p.gets {
		got := strings.Join(o.response.Header.Values(name), "\n")
		compare("the response's "+name, got, want, strings.Contains(got, want) && (want != "" || got == ""))
	}
	if p.certificate != "" {
		got := o.response.TLS.PeerCertificates[0].Subject.CommonName
		compare("the certificate", got, p.certificate, got == p.certificate)
	}
	return errors.Join(faults...)
}

// expect waits until all the probes hold together. Put first one that holds only once the change is in force.
func (g *gateway) expect(t *testing.T, probes ...probe) {
	t.Helper()
	rig.Eventually(t, func() error {
		var faults []error
		for _, p := range probes {
			faults = append(faults, p.judge(g.send(p)))
		}
		return errors.Join(faults...)
	})
}

// tally counts the outcomes of repeating a request.
func (g *gateway) tally(p probe, times int) map[string]int {
	transport := g.transport(p)
	defer transport.CloseIdleConnections()
	counts := map[string]int{}
	for range times {
		counts[sendOn(transport, p).name]++
	}
	return counts
}

func (g *gateway) requireOutcomes(t *testing.T, p probe, times, distinct int) map[string]int {
	t.Helper()
	counts := g.tally(p, times)
	if len(counts) != distinct {
		t.Fatalf("%s %v: outcomes are %v, want %d different ones", p.url, p.header, counts, distinct)
	}
	return counts
}
