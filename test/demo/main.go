// Command demo serves a copy of examples/quickstart to an Envoy, and shows traffic shift as it edits the routes.
// All that it starts listens on loopback only, and ends with it.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"fairlead/test/rig"
)

// batch is the number of requests behind each line of output.
const batch = 50

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, 300*time.Millisecond)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// run plays the demo, with a pause after each line so that people can follow.
func run(ctx context.Context, out io.Writer, pause time.Duration) error {
	fmt.Fprintln(out, "Building and starting the control plane, two backends and Envoy...")
	var s stage
	defer s.close()
	if err := s.start(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "Envoy listens on %s. Each line is %d requests: . went to v1, # to v2.\n", s.url, batch)

	total := 0
	for _, weight := range []int{0, 20, 50, 80, 100} {
		fmt.Fprintf(out, "\nroutes.yaml: v1 weight %d, v2 weight %d\n", 100-weight, weight)
		if err := s.setWeights(ctx, 100-weight, weight); err != nil {
			return err
		}
		for range 3 {
			line, err := sendBatch(s.url)
			if err != nil {
				return err
			}
			total += batch
			fmt.Fprintf(out, "  %s  v1 %2d  v2 %2d\n", line, strings.Count(line, "."), strings.Count(line, "#"))
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(pause):
			}
		}
	}
	fmt.Fprintf(out, "\nAll %d requests succeeded.\n", total)
	return nil
}

func sendBatch(url string) (string, error) {
	marks := map[string]string{"v1": ".", "v2": "#"}
	var line strings.Builder
	for range batch {
		echo, err := rig.Call(url, "")
		if err != nil {
			return "", err
		}
		line.WriteString(marks[echo.Backend])
	}
	return line.String(), nil
}
