// Package dir is the source for running without Kubernetes. It reads objects from a watched folder
// of YAML and JSON files, and keeps what controllers write in a state folder.
package dir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// Options configures a [Source]. Only ConfigDir is required.
type Options struct {
	ConfigDir string
	// StateDir keeps what is written. Without it, writes last as long as the process.
	StateDir string
	Check    source.Check
	// Report is told, with a path as the scope, why a file is refused and which of its objects have no effect.
	Report source.Report
	Log    *slog.Logger
}

// Source is a [source.Reader] and a [source.Writer].
type Source struct {
	catalog *catalog
	tree    *tree
	writes  *writeQueue
}

// InvalidError lists every error in the files that [Open] found.
type InvalidError struct {
	Problems []model.Problem
}

func (e *InvalidError) Error() string {
	lines := []string{"invalid configuration:"}
	for _, problem := range e.Problems {
		lines = append(lines, problem.String())
	}
	return strings.Join(lines, "\n  ")
}

// Open loads the files and the state. If a file is invalid it returns an [InvalidError].
func Open(options Options) (*Source, error) {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	if options.Check == nil {
		options.Check = func(object.Object, []model.Problem) []model.Problem { return nil }
	}
	if options.Report == nil {
		options.Report = func(string, []model.Problem) {}
	}
	if info, err := os.Stat(options.ConfigDir); err != nil {
		return nil, fmt.Errorf("config folder: %w", err)
	} else if !info.IsDir() {
		return nil, fmt.Errorf("config folder: %s is not a folder", options.ConfigDir)
	}

	s := &Source{catalog: newCatalog(options.Check)}
	s.writes = &writeQueue{catalog: s.catalog}
	s.tree = newTree(options, s.define)
	if problems := s.tree.load(); len(problems) > 0 {
		return nil, &InvalidError{problems}
	}
	// The state comes second: with a file refused, what its objects own would seem to be orphaned.
	if options.StateDir != "" {
		state, records, version, err := openState(options.StateDir)
		if err != nil {
			return nil, err
		}
		s.writes.state = state
		s.catalog.restore(records, version)
	}
	if err := s.writes.collect(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// define puts the files' definitions in force. A nil one removes its object, and so what that owns.
func (s *Source) define(definitions map[model.Ref]*definition) error {
	if removed := s.catalog.define(definitions); removed {
		return s.writes.collect()
	}
	return nil
}

// Run follows the files until ctx ends. Call it once.
func (s *Source) Run(ctx context.Context) error {
	return follow(ctx, s.tree)
}

// Close releases the state folder, after which writes fail. Nothing is lost if a process ends without it.
func (s *Source) Close() error {
	return s.writes.close()
}

// Watch implements [source.Reader].
func (s *Source) Watch(ctx context.Context, selections []source.Selection, apply func([]source.Change)) error {
	w, err := newWatch(selections)
	if err != nil {
		return err
	}
	s.catalog.subscribe(w)
	defer s.catalog.unsubscribe(w)
	w.mailbox.Deliver(ctx, apply)
	return nil
}

// Locate fills in the file and line of a problem, if a file defines its object.
func (s *Source) Locate(problem model.Problem) model.Problem {
	if defined := s.catalog.lookup(problem.Object).defined; defined != nil {
		return defined.Locate(problem)
	}
	return problem
}
