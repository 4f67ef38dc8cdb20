package traffic

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fairlead/test/rig"
)

const patience = time.Minute

// closed is the outcome of a connection that is refused, or ends without an answer.
const closed = "closed"

// probe is a request, and where it must go.
type probe struct {
	// address defaults to the proxy's own choice.
	address            string
	host, method, path string
	header             map[string]string
	http2              bool
	// tcp sends a line in place of HTTP, and so does serverName, inside TLS.
	tcp        bool
	serverName string

	// want is the name of a backend, a status other than 200, or closed.
	want string
	// sent and got are parts of the request that the backend saw, and of the response.
	sent, got []string
	// lacks is in neither.
	lacks string
}

// reply is what came of a probe.
type reply struct {
	outcome           string
	request, response string
}

func (p *proxy) transport() *http.Transport { return &http.Transport{DialContext: p.dial} }

func (p *proxy) send(pr probe) reply {
	if pr.tcp || pr.serverName != "" {
		return reply{outcome: p.sendLine(pr)}
	}
	transport := p.transport()
	defer transport.CloseIdleConnections()
	if pr.http2 {
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	return p.sendOver(transport, pr)
}

func (p *proxy) sendOver(transport *http.Transport, pr probe) reply {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, pr.method, "http://"+cmp.Or(pr.address, p.address)+pr.path, http.NoBody)
	if err != nil {
		return reply{outcome: err.Error()}
	}
	request.Host = pr.host
	request.GetBody, request.Body = nil, io.NopCloser(strings.NewReader("")) // This keeps net/http from retrying.
	for name, value := range pr.header {
		request.Header.Set(name, value)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reply{outcome: closed, response: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{outcome: closed, response: err.Error()}
	}
	var echo rig.Echo
	if json.Unmarshal(body, &echo) != nil {
		return reply{outcome: strconv.Itoa(response.StatusCode), response: headerText(response.Header) + string(body)}
	}
	return reply{echo.Backend, fmt.Sprintf("%s %s%s %s\n%s", echo.Method, echo.Host, echo.URI, echo.Protocol, headerText(echo.Header)), headerText(response.Header)}
}

func headerText(header http.Header) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(header)) {
		fmt.Fprintf(&text, "%s: %s\n", strings.ToLower(name), strings.Join(header[name], ","))
	}
	return text.String()
}

func (p *proxy) sendLine(pr probe) string {
	conn, err := p.dial(context.Background(), "tcp", pr.address)
	if err != nil {
		return closed
	}
	defer conn.Close()
	if pr.serverName != "" {
		return ask(tls.Client(conn, &tls.Config{ServerName: pr.serverName, InsecureSkipVerify: true})) //nolint:gosec // Only the route is tested.
	}
	return ask(conn)
}

// ask returns the name of the TCP backend at the other end of a connection.
func ask(conn net.Conn) string {
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(conn, "who?\n")
	line, _ := bufio.NewReader(conn).ReadString('\n')
	if name, answered := strings.CutSuffix(line, " who?\n"); answered {
		return name
	}
	return closed
}

func (pr probe) check(r reply) error {
	if r.outcome != pr.want {
		return fmt.Errorf("went to %s: %s", r.outcome, r.response)
	}
	if pr.lacks != "" && strings.Contains(r.request+r.response, pr.lacks) {
		return fmt.Errorf("%q is in %+v", pr.lacks, r)
	}
	return errors.Join(contains(r.request, pr.sent...), contains(r.response, pr.got...))
}

func contains(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%s", part, text)
		}
	}
	return nil
}

// expect waits until all probes hold at once, so that those which want a refusal cannot pass merely because
// the configuration has not arrived. Each is repeated, so that a stray endpoint gets its turn.
func expect(t *testing.T, proxies []*proxy, probes ...probe) {
	t.Helper()
	for _, p := range proxies {
		eventually(t, func() error {
			for range 4 {
				var errs []error
				for _, pr := range probes {
					if err := pr.check(p.send(pr)); err != nil {
						errs = append(errs, fmt.Errorf("%s: %+v %w", p.name, pr, err))
					}
				}
				if len(errs) > 0 {
					return errors.Join(errs...)
				}
			}
			return nil
		})
	}
}

func (p *proxy) expect(t *testing.T, probes ...probe) {
	t.Helper()
	expect(t, []*proxy{p}, probes...)
}

// tally counts the outcomes of some calls.
func tally(calls int, call func(i int) string) map[string]int {
	counts := map[string]int{}
	for i := range calls {
		counts[call(i)]++
	}
	return counts
}

// expectSplit waits until calls reach v1 and v2 alone, and v1's percentage of them is within bounds.
func expectSplit(t *testing.T, low, high int, call func(i int) string) {
	t.Helper()
	eventually(t, func() error {
		if counts := tally(100, call); counts["v1"]+counts["v2"] != 100 || counts["v1"] < low || counts["v1"] > high {
			return fmt.Errorf("calls went to %v, want %d to %d at v1 and the rest at v2", counts, low, high)
		}
		return nil
	})
}

func (m *mesh) expectProblem(t *testing.T, parts ...string) {
	t.Helper()
	eventually(t, func() error { return m.Reported(parts...) })
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	rig.Check(t, rig.Poll(ctx, check))
}
