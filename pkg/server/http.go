package server

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

func (s *Server) healthHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", s.manager.Health())
	mux.HandleFunc("GET /ready", s.serveReady)
	return mux
}

func (s *Server) serveReady(w http.ResponseWriter, _ *http.Request) {
	if !s.ready.Load() {
		http.Error(w, "not ready: see /healthz?verbose", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

func (s *Server) monitoringHandler() http.Handler {
	debug := http.NewServeMux()
	debug.HandleFunc("GET /debug/pprof/", pprof.Index)
	debug.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	debug.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	debug.HandleFunc("GET /debug/problems", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(append(s.problems.all(), s.authority.Problems()...)) // It fails only if the caller has gone.
	})

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, s.options.Version) })
	mux.Handle("/debug/", loopbackOnly(debug))
	return mux
}

// loopbackOnly also looks at the Host header, since a web page can point a name of its own at 127.0.0.1.
func loopbackOnly(next http.Handler) http.Handler {
	isLoopback := func(hostPort string) bool {
		host, _, err := net.SplitHostPort(hostPort)
		if err != nil {
			host = strings.Trim(hostPort, "[]")
		}
		address, _ := netip.ParseAddr(host)
		return host == "localhost" || address.IsLoopback()
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback(r.RemoteAddr) || !isLoopback(r.Host) {
			http.Error(w, "debug data is served only on loopback", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
