package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fairlead/test/rig"
)

// contender is a server under test, with its settings.
type contender struct {
	name string
	// command is nil if the contender takes no part in this run.
	command func(kubeconfig, ip string) *exec.Cmd
	// stockEnvoy says that its configuration needs none of Istio's extensions to Envoy.
	stockEnvoy bool
}

var istiodTuning = []string{"PILOT_DEBOUNCE_AFTER=1ms", "PILOT_ENABLE_EDS_DEBOUNCE=false", "PILOT_MAX_REQUESTS_PER_SECOND=200"}

func (b *bench) findContenders() (err error) {
	if slices.Contains(b.servers, "fairlead") {
		if b.fairlead == "" {
			if b.fairlead, err = rig.ControlPlanePath(); err != nil {
				return err
			}
		}
		if b.fairlead, err = locate(b.fairlead); err != nil {
			return err
		}
		b.ours = fairlead(b.fairlead)
	}
	if b.istiod == "" {
		return nil
	}
	if b.istiod, err = locate(b.istiod); err != nil {
		return err
	}
	for _, c := range []contender{
		istiod("istiod", b.istiod, b.istiodEnv),
		istiod("istiod-tuned", b.istiod, slices.Concat(istiodTuning, b.istiodEnv)),
	} {
		if slices.Contains(b.servers, c.name) {
			b.istiods = append(b.istiods, c)
		}
	}
	return nil
}

// locate returns a path that still holds in the server's own working directory.
func locate(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

func fairlead(path string) contender {
	return contender{name: "fairlead", stockEnvoy: true, command: func(kubeconfig, ip string) *exec.Cmd {
		return exec.Command(path, "serve", "--kubeconfig", kubeconfig,
			"--xds-address", ip+":15010", "--secure-xds-address", ip+":15012", "--monitoring-address", ip+":15014",
			"--webhook-address", ip+":15017", "--health-address", ip+":8080")
	}}
}

func istiod(name, path string, env []string) contender {
	return contender{name: name, command: func(kubeconfig, ip string) *exec.Cmd {
		cmd := exec.Command(path, "discovery", "--kubeconfig", kubeconfig, "--ctrlz_port", "0",
			"--grpcAddr", ip+":15010", "--secureGRPCAddr", ip+":15012", "--monitoringAddr", ip+":15014",
			"--httpsAddr", ip+":15017", "--httpAddr", ip+":8080")
		cmd.Env = slices.Concat(os.Environ(), []string{"CLOUD_PLATFORM=none", "POD_NAMESPACE=" + rootNamespace}, env)
		return cmd
	}}
}

// server is a contender's running process.
type server struct {
	*rig.Process
	ads, secureADS string
}

// start returns once the server is ready. Replicas have the same ports on different loopback addresses.
func (c contender) start(kubeconfig string, replica int) (*server, error) {
	ip := fmt.Sprintf("127.0.0.%d", 1+replica)
	cmd := c.command(kubeconfig, ip)
	cmd.Dir = os.TempDir()
	process, err := rig.StartProcess(cmd)
	if err != nil {
		return nil, err
	}
	err = process.Await(func() error {
		_, err := rig.Get("http://" + ip + ":8080/ready")
		return err
	})
	if err != nil {
		process.Close()
		return nil, err
	}
	return &server{Process: process, ads: ip + ":15010", secureADS: ip + ":15012"}, nil
}

// cpuTime reads the scheduler's clock of a process, which counts user and system time of all threads in nanoseconds.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var now unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &now); err != nil { // as clock_getcpuclockid(3)
		return 0, fmt.Errorf("read the CPU clock of process %d: %w", pid, err)
	}
	return time.Duration(now.Nano()), nil
}

// peakMemory returns the most that a process has had resident, in bytes.
func peakMemory(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, err = fmt.Sscan(value, &kibibytes)
	return kibibytes * 1024, err
}
