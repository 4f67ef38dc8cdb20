package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"fairlead/test/rig"
)

// stage is the running parts of the demo.
type stage struct {
	// dir has the copy of the example, and routes the text of its routes.yaml.
	dir, routes string
	url         string
	envoy       *rig.Envoy
	closers     []func()
}

func (s *stage) close() {
	for _, closePart := range slices.Backward(s.closers) {
		closePart()
	}
}

func (s *stage) start(ctx context.Context) error {
	binary, err := rig.ControlPlanePath()
	if err != nil {
		return err
	}
	// Free ports stand in for the example's, so that the demo can run beside it.
	var listeners [4]net.Listener
	var ports [4]string
	for i := range listeners {
		if listeners[i], err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return err
		}
		s.closers = append(s.closers, func() { _ = listeners[i].Close() })
		ports[i] = strconv.Itoa(listeners[i].Addr().(*net.TCPAddr).Port)
	}
	s.closers = append(s.closers, rig.ServeHTTP("v1", listeners[0]).Close, rig.ServeHTTP("v2", listeners[1]).Close)
	if err := s.copyExample(strings.NewReplacer("9001", ports[0], "9002", ports[1], "10000", ports[2])); err != nil {
		return err
	}
	s.url = "http://" + listeners[2].Addr().String()
	xdsAddress := listeners[3].Addr().String()
	if err := errors.Join(listeners[2].Close(), listeners[3].Close()); err != nil {
		return err
	}

	server, err := rig.StartProcess(exec.Command(binary, "serve", "--config-dir", s.dir, "--xds-address", xdsAddress,
		"--secure-xds-address=", "--webhook-address=", "--monitoring-address=", "--health-address="))
	if err != nil {
		return err
	}
	s.closers = append(s.closers, server.Close)
	bootstrap, err := exec.CommandContext(ctx, binary, "bootstrap", "envoy", "--role", "gateway", "--label", "istio=ingressgateway", "--xds-address", xdsAddress).Output()
	if err != nil {
		return fmt.Errorf("print Envoy's bootstrap: %w", err)
	}
	if s.envoy, err = rig.StartEnvoy(rig.EnvoyOptions{Bootstrap: string(bootstrap)}); err != nil {
		return err
	}
	s.closers = append(s.closers, s.envoy.Close)
	ctx, cancel := server.WhileRunning(ctx)
	defer cancel()
	if err := rig.Poll(ctx, s.envoy.Ready); err != nil {
		return fmt.Errorf("%w\n%s", err, server.Tail())
	}
	return nil
}

func (s *stage) copyExample(ports *strings.Replacer) error {
	root, err := rig.ModuleDir("fairlead")
	if err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "fairlead-demo"); err != nil {
		return err
	}
	s.closers = append(s.closers, func() { _ = os.RemoveAll(s.dir) })
	for _, name := range []string{"gateway.yaml", "services.yaml", "routes.yaml"} {
		text, err := os.ReadFile(filepath.Join(root, "examples", "quickstart", name))
		if err != nil {
			return err
		}
		if name == "routes.yaml" {
			s.routes = string(text)
		}
		if err := os.WriteFile(filepath.Join(s.dir, name), []byte(ports.Replace(string(text))), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// setWeights saves routes.yaml as an editor would, and waits until Envoy has the change.
func (s *stage) setWeights(ctx context.Context, v1, v2 int) error {
	edited := strings.NewReplacer("weight: 100", fmt.Sprint("weight: ", v1), "weight: 0", fmt.Sprint("weight: ", v2)).Replace(s.routes)
	if edited == s.routes {
		return nil
	}
	const routes = "/config_dump?resource=dynamic_route_configs"
	before, err := s.envoy.Admin(routes)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(s.dir, "routes.yaml"), []byte(edited), 0o600); err != nil {
		return err
	}
	return rig.Poll(ctx, func() error {
		now, err := s.envoy.Admin(routes)
		if err == nil && now == before {
			return errors.New("the edit has not reached Envoy")
		}
		return err
	})
}
