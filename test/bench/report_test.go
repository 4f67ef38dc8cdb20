package main

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestComparisonUsesTheBetterOfIstiodsRuns(t *testing.T) {
	theirs := figures{}
	theirs.keepBest(figures{routeCPU: 8, routeBytes: 548_000, memory: 3e9})
	theirs.keepBest(figures{routeCPU: 9, routeBytes: 548_000, memory: 2e9})
	ours := figures{routeCPU: 0.1, routeBytes: 700, memory: 4e8}
	got := comparisonRows(ours, theirs, []target{{routeCPU, 50}, {routeBytes, 0}, {churnCPU, 5}, {memory, 8}})
	want := [][]string{
		{"Route edit, CPU", "8000 ms", "100 ms", "80x", "50x", "met"},
		{"Route edit, sent to each proxy", "548 KB", "700 B", "783x", "", ""},
		{"Peak resident memory", "2000 MB", "400 MB", "5x", "8x", "**missed**"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestP99IsTheNearestRank(t *testing.T) {
	for count, want := range map[time.Duration]time.Duration{1: 1, 50: 50, 100: 99, 2000: 1980} {
		var delays []time.Duration
		for delay := count; delay > 0; delay-- {
			delays = append(delays, delay)
		}
		if got := p99(delays); got != want {
			t.Errorf("p99 of 1 to %d = %d, want %d", count, got, want)
		}
	}
}
