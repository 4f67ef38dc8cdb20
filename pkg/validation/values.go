package validation

import (
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	unixScheme = "unix://"
	// maxSocketPath is what fits in a sockaddr_un, less the terminator.
	maxSocketPath = 107
	// maxDuration is a little under the nanoseconds that fit in 64 bits, which is also Envoy's limit.
	maxDuration = 290 * 365 * 24 * time.Hour
)

type number interface {
	~int | ~int32 | ~uint32 | ~uint64 | ~float64
}

func checkRange[T number](f *field, value, low, high T) {
	if inRange := low <= value && value <= high; !inRange { // NaN is in no range
		f.errorf("must be from %v to %v, not %v", low, high, value)
	}
}

func checkPort[T number](f *field, port T) {
	checkRange(f, port, 1, math.MaxUint16)
}

func checkOptionalPort[T number](f *field, port T) {
	if port != 0 {
		checkPort(f, port)
	}
}

func checkNotNegative(f *field, value int32) {
	if value < 0 {
		f.errorf("must not be negative")
	}
}

func checkNotEmpty(f *field, value string) {
	if value == "" {
		f.errorf("must not be empty")
	}
}

func checkCount(f *field, count, limit int) {
	if count > limit {
		f.errorf("has %d entries; the limit is %d", count, limit)
	}
}

// checkLength counts characters, as a CRD schema does.
func checkLength(f *field, value string, limit int) {
	if length := utf8.RuneCountInString(value); length > limit {
		f.errorf("has %d characters; the limit is %d", length, limit)
	}
}

// checkSize counts bytes, as Envoy does.
func checkSize(f *field, value string, limit int) {
	if len(value) > limit {
		f.errorf("has %d bytes; the limit is %d", len(value), limit)
	}
}

func checkOneOf(f *field, value string, allowed ...string) {
	if !slices.Contains(allowed, value) {
		f.errorf("%q is not one of %s", value, strings.Join(allowed, ", "))
	}
}

// checkSingleLine applies Envoy's rule for all text that may end up in a header.
func checkSingleLine(f *field, value string) {
	if strings.ContainsAny(value, "\x00\r\n") {
		f.errorf("must not contain a line break or NUL")
	}
}

// checkDuration accepts an unset duration, and any positive number of whole milliseconds.
func checkDuration(f *field, d *durationpb.Duration) {
	switch value := d.AsDuration(); {
	case d == nil:
	case value < time.Millisecond:
		f.errorf("must be at least 1ms, not %v", value)
	case value > maxDuration:
		f.errorf("must be under 290 years")
	case value%time.Millisecond != 0:
		f.errorf("must be a whole number of milliseconds, not %v", value)
	}
}

// checkDurationOrZero is for the durations to which zero gives a meaning, such as "never".
func checkDurationOrZero(f *field, d *durationpb.Duration) {
	if value := d.AsDuration(); value < 0 || value > maxDuration {
		f.errorf("must be from 0s to 290 years")
	}
}

// isIP refuses IPv6 zones, which name an interface of one machine.
func isIP(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address.Zone() == ""
}

func checkIP(f *field, text string) {
	if !isIP(text) {
		f.errorf("%q is not an IP address", text)
	}
}

func checkIPOrCIDR(f *field, text string) {
	if _, err := netip.ParsePrefix(text); err != nil && !isIP(text) {
		f.errorf("%q is not an IP address or CIDR block", text)
	}
}

func isUnixAddress(address string) bool {
	return strings.HasPrefix(address, unixScheme)
}

func checkUnixAddress(f *field, address string) {
	path := strings.TrimPrefix(address, unixScheme)
	isFile := strings.HasPrefix(path, "/") && !strings.HasSuffix(path, "/")
	switch {
	case !isFile && !strings.HasPrefix(path, "@"), strings.Contains(path, "\x00"):
		f.errorf("%q must be unix:///path/to/socket or unix://@name", address)
	case len(path) > maxSocketPath:
		f.errorf("the socket's path has %d bytes; the limit is %d", len(path), maxSocketPath)
	}
}

// countTrue helps to check fields that exclude each other.
func countTrue(conditions ...bool) int {
	count := 0
	for _, condition := range conditions {
		if condition {
			count++
		}
	}
	return count
}
