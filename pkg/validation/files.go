package validation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

const (
	stdinPath = "-"
	stdinName = "<stdin>"
)

// Result is the verdict on a set of files.
type Result struct {
	// Objects counts those that were checked, which leaves out unrelated kinds.
	Objects  int `json:"objects"`
	Errors   int `json:"errors"`
	Warnings int `json:"warnings"`
	// Problems are in the order of files and lines.
	Problems []model.Problem `json:"problems"`
}

// checkedFile is a file whose documents hold all the problems that each has alone.
type checkedFile struct {
	docs     []object.Document
	problems []model.Problem
}

// Review finds problems by translating objects, which this package cannot do.
type Review func([]source.Change) []model.Problem

// CheckFiles checks files, folders and "-" for stdin, each object alone and against the others.
// It returns an error only if it could not read them.
func CheckFiles(ctx context.Context, paths []string, stdin io.Reader, reviews ...Review) (Result, error) {
	files, err := listFiles(paths)
	if err != nil {
		return Result{}, err
	}
	checked := make([]checkedFile, len(files))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, file := range files {
		group.Go(func() error {
			data, err := readFile(file, stdin)
			if err != nil {
				return fmt.Errorf("reading %s: %w", file.Path, err)
			}
			checked[i] = checkFile(file.Path, data)
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	compareFiles(ctx, checked, reviews)
	return summarize(checked), nil
}

func listFiles(paths []string) ([]object.File, error) {
	var files []object.File
	listed := map[string]bool{}
	for _, path := range paths {
		found := []object.File{{Path: stdinName, Target: stdinPath}}
		if path != stdinPath {
			var err error
			if found, err = object.Files(path); err != nil {
				return nil, err
			}
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s holds no YAML or JSON files", path)
		}
		for _, file := range found {
			if !listed[file.Target] {
				files, listed[file.Target] = append(files, file), true
			}
		}
	}
	return files, nil
}

func readFile(file object.File, stdin io.Reader) ([]byte, error) {
	if file.Target == stdinPath {
		return object.ReadAll(stdin)
	}
	// The user's own path also opens what has no lasting target, such as a shell's pipe.
	reader, err := os.Open(file.Path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer reader.Close()
	return object.ReadAll(reader)
}

func checkFile(path string, data []byte) checkedFile {
	docs, problems := object.Parse(path, data)
	for i := range docs {
		docs[i].Problems = CheckDocument(&docs[i])
	}
	return checkedFile{docs, problems}
}

// compareFiles adds the problems that objects have with each other.
func compareFiles(ctx context.Context, files []checkedFile, reviews []Review) {
	defined := map[model.Ref]*object.Document{}
	namespacesWithSecrets := map[string]bool{}
	var changes []source.Change
	for _, file := range files {
		for i := range file.docs {
			switch doc, first := &file.docs[i], defined[file.docs[i].Ref]; {
			case doc.Object == nil || doc.Ref.Name == "":
			case first != nil:
				doc.Problems = append(doc.Problems, doc.Locate(model.Problem{
					Severity: model.Error, Object: doc.Ref, Field: "metadata.name",
					Message: fmt.Sprintf("is already defined at %s:%d", first.File, first.Line),
				}))
			default:
				defined[doc.Ref] = doc
				changes = append(changes, source.Change{Ref: doc.Ref, Object: doc.Object})
				if doc.Kind == object.Secret {
					namespacesWithSecrets[doc.Ref.Namespace] = true
				}
			}
		}
	}
	var checking model.Ref
	index := NewIndex(IndexOptions{Partial: true, SecretExists: func(_ context.Context, namespace, name string) (bool, error) {
		// Most people keep their Secrets elsewhere.
		return !namespacesWithSecrets[checking.Namespace] || defined[object.Secret.Ref(namespace, name)] != nil, nil
	}})
	index.Apply(changes)
	for ref, doc := range defined {
		if checking = ref; !model.HasError(doc.Problems) {
			for _, warning := range index.Warnings(ctx, doc.Object) {
				doc.Problems = append(doc.Problems, doc.Locate(warning))
			}
		}
	}
	for _, review := range reviews {
		for _, problem := range review(changes) {
			if doc := defined[problem.Object]; doc != nil {
				doc.Problems = append(doc.Problems, doc.Locate(problem))
			}
		}
	}
}

func summarize(files []checkedFile) Result {
	result := Result{Problems: []model.Problem{}}
	for _, file := range files {
		problems := file.problems
		for _, doc := range file.docs {
			problems = append(problems, doc.Problems...)
			result.Objects += countTrue(doc.Object != nil || len(doc.Problems) > 0)
		}
		slices.SortStableFunc(problems, func(a, b model.Problem) int { return cmp.Compare(a.Line, b.Line) })
		result.Problems = append(result.Problems, problems...)
	}
	for _, problem := range result.Problems {
		result.Errors += countTrue(problem.Severity == model.Error)
	}
	result.Warnings = len(result.Problems) - result.Errors
	return result
}
