package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// choice is a flag that takes one of a few words. The first is its default.
type choice struct {
	value string
	words []string
}

func addChoiceFlag(cmd *cobra.Command, name, shorthand, usage string, words ...string) *choice {
	c := &choice{words[0], words}
	cmd.Flags().VarP(c, name, shorthand, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
	return c
}

func (c *choice) String() string { return c.value }

func (c *choice) Type() string { return strings.Join(c.words, "|") }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.words, value) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.words, ", "))
	}
	c.value = value
	return nil
}

// outputFormat is the -o flag: a table for people, JSON or YAML for scripts.
type outputFormat struct {
	*choice
}

func addOutputFlag(cmd *cobra.Command) *outputFormat {
	return &outputFormat{addChoiceFlag(cmd, "output", "o", "format of the output", "table", "json", "yaml")}
}

func (f *outputFormat) print(w io.Writer, value any, table func(io.Writer) error) error {
	switch f.value {
	case "json":
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	case "yaml":
		text, err := yaml.Marshal(value)
		if err == nil {
			_, err = w.Write(text)
		}
		return err
	}
	return table(w)
}
