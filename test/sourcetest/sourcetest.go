// Package sourcetest records what a source delivers and reports, for the tests of all sources.
package sourcetest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"fairlead/pkg/model"
	"fairlead/pkg/source"
	"fairlead/test/rig"
)

// Recorder holds every apply of one watch.
type Recorder struct {
	t       testing.TB
	mu      sync.Mutex
	batches [][]source.Change
	state   map[string]source.Change
}

// Start begins a watch that lasts as long as the test.
func Start(t testing.TB, reader source.Reader, selections ...source.Selection) *Recorder {
	r := &Recorder{t: t, state: make(map[string]source.Change)}
	Background(t, func(ctx context.Context) error { return reader.Watch(ctx, selections, r.apply) })
	return r
}

// Watch is Start, and waits for the first apply.
func Watch(t testing.TB, reader source.Reader, selections ...source.Selection) *Recorder {
	t.Helper()
	r := Start(t, reader, selections...)
	rig.Eventually(t, func() error {
		if len(r.Batches()) == 0 {
			return fmt.Errorf("no first apply for %v", selections)
		}
		return nil
	})
	return r
}

// Background calls run until the test ends, and fails the test if it returns an error.
func Background(t testing.TB, run func(context.Context) error) {
	done := make(chan error)
	go func() { done <- run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func (r *Recorder) apply(changes []source.Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.batches = append(r.batches, changes)
	for _, change := range changes {
		if change.Object == nil && len(change.Problems) == 0 {
			delete(r.state, change.Ref.Name)
		} else {
			r.state[change.Ref.Name] = change
		}
	}
}

// describe gives "name", "name=v" for an object with the label v, or "-name" for none; and "!" after it for problems.
func describe(change source.Change) string {
	text := change.Ref.Name
	if change.Object == nil {
		text = "-" + text
	} else if value, ok := change.Object.GetLabels()["v"]; ok {
		text += "=" + value
	}
	if len(change.Problems) > 0 {
		text += "!"
	}
	return text
}

func describeAll(changes []source.Change) string {
	var texts []string
	for _, change := range changes {
		texts = append(texts, describe(change))
	}
	slices.Sort(texts)
	return strings.Join(texts, " ")
}

// Batches describes each apply so far, such as "-gone edited=2 faulty!".
func (r *Recorder) Batches() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var texts []string
	for _, batch := range r.batches {
		texts = append(texts, describeAll(batch))
	}
	return texts
}

// State describes the sum of all applies, in the manner of Batches.
func (r *Recorder) State() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return describeAll(slices.Collect(maps.Values(r.state)))
}

// Latest gives the last change of the object with this name.
func (r *Recorder) Latest(name string) source.Change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state[name]
}

// Await waits until State is as wanted.
func (r *Recorder) Await(want string) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		if got := r.State(); got != want {
			return fmt.Errorf("have %.200q, want %.200q", got, want)
		}
		return nil
	})
}

// ExpectBatches fails the test unless the applies so far are exactly those wanted.
func (r *Recorder) ExpectBatches(want ...string) {
	r.t.Helper()
	if got := r.Batches(); !slices.Equal(got, want) {
		r.t.Errorf("applies were %q, want %q", got, want)
	}
}

// Reports holds the problems that a source has reported and not withdrawn.
type Reports struct {
	mu      sync.Mutex
	byScope map[string][]model.Problem
}

// Report is a [source.Report].
func (r *Reports) Report(scope string, problems []model.Problem) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byScope == nil {
		r.byScope = make(map[string][]model.Problem)
	}
	r.byScope[scope] = problems
}

// Await waits until the problems contain the text or, for "", until there are none.
func (r *Reports) Await(t testing.TB, want string) {
	t.Helper()
	rig.Eventually(t, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		all := slices.Concat(slices.Collect(maps.Values(r.byScope))...)
		if want == "" && len(all) > 0 || !strings.Contains(fmt.Sprint(all), want) {
			return fmt.Errorf("the reports are %v, want %q", all, want)
		}
		return nil
	})
}
