package server

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"fairlead/pkg/model"
	"fairlead/pkg/source"
)

// problemBoard holds all that is wrong at present, logs what is new, and passes each object's problems on.
type problemBoard struct {
	log *slog.Logger
	// These are set before the server runs.
	locate  func(model.Problem) model.Problem
	publish func(model.Ref, []model.Problem)

	mu sync.Mutex
	// reported are a source's, by file or watch. checked are those of an object alone. translated arise among objects.
	reported            map[string][]model.Problem
	checked, translated map[model.Ref][]model.Problem
}

func newProblemBoard(log *slog.Logger) *problemBoard {
	return &problemBoard{
		log: log, publish: func(model.Ref, []model.Problem) {},
		reported: map[string][]model.Problem{}, checked: map[model.Ref][]model.Problem{}, translated: map[model.Ref][]model.Problem{},
	}
}

func (b *problemBoard) setReported(scope string, problems []model.Problem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	replace(b.log, b.reported, scope, problems)
}

func (b *problemBoard) setChecked(changes []source.Change) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, change := range changes {
		if replace(b.log, b.checked, change.Ref, change.Problems) {
			b.publishLocked(change.Ref)
		}
	}
}

func (b *problemBoard) setTranslated(problem model.Problem, present bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	problems := slices.DeleteFunc(slices.Clone(b.translated[problem.Object]), func(p model.Problem) bool { return p == problem })
	if present {
		problems = append(problems, problem)
		slices.SortFunc(problems, compareProblems)
	}
	replace(b.log, b.translated, problem.Object, problems)
	b.publishLocked(problem.Object)
}

func (b *problemBoard) publishLocked(ref model.Ref) {
	b.publish(ref, slices.Concat(b.checked[ref], b.translated[ref]))
}

func replace[K comparable](log *slog.Logger, known map[K][]model.Problem, key K, problems []model.Problem) (changed bool) {
	before := known[key]
	if slices.Equal(before, problems) {
		return false
	}
	logged := map[model.Problem]bool{}
	for _, problem := range before {
		logged[problem] = true
	}
	for _, problem := range problems {
		level := slog.LevelWarn
		if problem.Severity == model.Error {
			level = slog.LevelError
		}
		if !logged[problem] {
			log.Log(context.Background(), level, "problem in the configuration", "problem", problem.String())
		}
	}
	if known[key] = problems; len(problems) == 0 {
		delete(known, key)
	}
	return true
}

// all returns every problem, in order, with its file and line where it has them.
func (b *problemBoard) all() []model.Problem {
	all := b.unordered()
	for i, problem := range all {
		if problem.File == "" {
			all[i] = b.locate(problem)
		}
	}
	slices.SortFunc(all, compareProblems)
	return all
}

func (b *problemBoard) unordered() []model.Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := []model.Problem{}
	for _, problems := range b.reported {
		all = append(all, problems...)
	}
	for _, byObject := range []map[model.Ref][]model.Problem{b.checked, b.translated} {
		for _, problems := range byObject {
			all = append(all, problems...)
		}
	}
	return all
}

func compareProblems(a, b model.Problem) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), a.Object.Compare(b.Object),
		cmp.Compare(a.Field, b.Field), cmp.Compare(a.Message, b.Message))
}
