package rig

import (
	"context"
	"fmt"
	"testing"
	"time"
)

// Patience is how long the rig waits for anything. It is generous because tests share their machine.
const Patience = 90 * time.Second

// Poll calls check until it returns nil. After [Patience], or when ctx ends, it returns the last error.
func Poll(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}

// Eventually fails the test unless check returns nil within [Patience].
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Check(t, Poll(context.Background(), check))
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
