package rig

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
)

// HostIP is an address of the isolated namespace that pods can reach and that the API server accepts as an endpoint.
// All of 10.240.0.0/16 and fd00:240::/64 is as local as it is.
const HostIP = "10.240.0.1"

// ErrNotIsolated is returned by whatever would otherwise touch the machine's own network.
var ErrNotIsolated = errors.New("not in a network namespace: call rig.Main from TestMain")

var addressesTaken atomic.Uint32

func setUpNetwork() error {
	err := ip("link set lo up", "address add "+HostIP+"/16 dev lo", "route add local fd00:240::/64 dev lo")
	return errors.Join(err,
		os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
		os.WriteFile("/proc/sys/net/ipv6/ip_nonlocal_bind", []byte("1"), 0))
}

func ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	_, err := output(cmd)
	return err
}

// nextHost returns the last two bytes of an unused address.
func nextHost() (high, low byte) {
	n := addressesTaken.Add(1) - 1
	return byte(1 + n/250), byte(1 + n%250)
}

// FreshIP returns a local IPv4 address that no other caller gets. It needs [Isolate].
func FreshIP() string {
	high, low := nextHost()
	return netip.AddrFrom4([4]byte{10, 240, high, low}).String()
}

// FreshIPv6 is [FreshIP] for IPv6.
func FreshIPv6() string {
	high, low := nextHost()
	return fmt.Sprintf("fd00:240::%x%02x", high, low)
}

// FreeAddress returns a loopback address and port on which nothing listens.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}
