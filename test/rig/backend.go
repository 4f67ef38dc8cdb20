package rig

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// Echo is an HTTP backend's answer: its name and the request as it arrived.
type Echo struct {
	Backend  string
	Protocol string
	Method   string
	Host     string
	URI      string // path and query
	Header   http.Header
	Body     string
	Peer     string
}

// Backend is a server that tells each caller its name.
type Backend struct {
	Name    string
	Address string // IP and port
	IP      string
	Port    int

	hits atomic.Int64
	stop func()
}

func newBackend(name string, listener net.Listener) *Backend {
	address := listener.Addr().(*net.TCPAddr)
	return &Backend{Name: name, Address: address.String(), IP: address.IP.String(), Port: address.Port}
}

// Hits returns the number of HTTP requests or TCP connections so far.
func (b *Backend) Hits() int { return int(b.hits.Load()) }

// Close closes the listener and all connections.
func (b *Backend) Close() { b.stop() }

// ServeHTTP answers HTTP/1.1 and cleartext HTTP/2 requests with an [Echo] in JSON.
func ServeHTTP(name string, listener net.Listener) *Backend {
	b := newBackend(name, listener)
	server := &http.Server{ReadHeaderTimeout: Patience, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.hits.Add(1)
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(Echo{
			Backend: name, Protocol: r.Proto, Method: r.Method, Host: r.Host, URI: r.RequestURI,
			Header: r.Header, Body: string(body), Peer: r.RemoteAddr,
		})
	})
	b.stop = func() { _ = server.Close() }
	go func() { _ = server.Serve(listener) }()
	return b
}

// ServeTCP answers each line with "<name> <line>".
func ServeTCP(name string, listener net.Listener) *Backend {
	b := newBackend(name, listener)
	ctx, cancel := context.WithCancel(context.Background())
	b.stop = func() {
		cancel()
		_ = listener.Close()
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			b.hits.Add(1)
			go func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					_, _ = fmt.Fprintln(conn, name, lines.Text())
				}
			}()
		}
	}()
	return b
}

// HTTPBackend is [ServeHTTP] for a test, at an address such as FreshIP()+":8080" or "127.0.0.1:0".
func HTTPBackend(t testing.TB, name, address string) *Backend {
	t.Helper()
	return runBackend(t, name, address, ServeHTTP)
}

// TCPBackend is [ServeTCP] for a test.
func TCPBackend(t testing.TB, name, address string) *Backend {
	t.Helper()
	return runBackend(t, name, address, ServeTCP)
}

func runBackend(t testing.TB, name, address string, serve func(string, net.Listener) *Backend) *Backend {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	Check(t, err)
	b := serve(name, listener)
	t.Cleanup(b.Close)
	return b
}

// CallTCP returns the name of the TCP backend behind an address.
func CallTCP(address string) (string, error) {
	return (*Pod)(nil).CallTCP(address)
}

// CallTCP is [CallTCP] from inside the pod.
func (p *Pod) CallTCP(address string) (string, error) {
	conn, err := p.DialContext(context.Background(), "tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(Patience)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, "who are you?\n"); err != nil {
		return "", err
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	name, ok := strings.CutSuffix(line, " who are you?\n")
	if err == nil && !ok {
		err = fmt.Errorf("%s is no TCP backend: it said %q", address, line)
	}
	return name, err
}
