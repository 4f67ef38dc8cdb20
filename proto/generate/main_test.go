package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestGeneratedCodeIsCurrent(t *testing.T) {
	files, err := generate(t.Context(), "..")
	if err != nil {
		t.Fatal(err)
	}
	if len(files) == 0 {
		t.Fatal("found no .proto file")
	}
	for _, file := range files {
		committed, err := os.ReadFile(filepath.Join("..", file.GetName()))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(string(committed), file.GetContent()); diff != "" {
			t.Errorf("%s is stale; run \"go generate ./proto\":\n%s", file.GetName(), diff)
		}
	}
}
