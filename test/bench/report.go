package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// metric is something measured, of which less is better.
type metric struct {
	name string
	unit unit
}

type unit int

const (
	seconds unit = iota
	bytes
	// interval is the seconds from one event to the next, and is shown as a rate.
	interval
)

func (u unit) format(value float64) string {
	switch {
	case u == seconds:
		return rounded(value*1e3) + " ms"
	case u == interval:
		return rounded(1 / value)
	case value >= 1e6:
		return rounded(value/1e6) + " MB"
	case value >= 1e3:
		return rounded(value/1e3) + " KB"
	default:
		return rounded(value) + " B"
	}
}

// rounded keeps three significant digits.
func rounded(value float64) string {
	value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(value, 'f', -1, 64)
}

type figures map[metric]float64

func (f figures) String() string {
	var parts []string
	for m := range f {
		parts = append(parts, m.name+": "+f.cell(m))
	}
	slices.Sort(parts)
	return strings.Join(parts, "; ")
}

func (f figures) cell(m metric) string {
	if value, ok := f[m]; ok {
		return m.unit.format(value)
	}
	return ""
}

// keepBest lowers each figure to that of other, where that is better.
func (f figures) keepBest(other figures) {
	for m, value := range other {
		if best, ok := f[m]; !ok || value < best {
			f[m] = value
		}
	}
}

// target is how many times less than istiod Fairlead is to need. Zero is no target.
type target struct {
	metric metric
	factor float64
}

// compare runs the works on every contender and prints a row for each target that they measured.
func (b *bench) compare(ctx context.Context, s setup, works []work, targets []target) (err error) {
	ours, theirs := figures{}, figures{}
	if b.ours.command != nil {
		if ours, err = b.runTrial(ctx, b.ours, s, works...); err != nil {
			return err
		}
	}
	for _, c := range b.istiods {
		measured, err := b.runTrial(ctx, c, s, works...)
		if err != nil {
			return err
		}
		theirs.keepBest(measured)
	}
	b.printTable("Against istiod: "+b.describe(s), []string{"Work", "istiod", "Fairlead", "Ratio", "Target", "Result"},
		comparisonRows(ours, theirs, targets))
	return nil
}

func comparisonRows(ours, theirs figures, targets []target) [][]string {
	var rows [][]string
	for _, t := range targets {
		our, haveOurs := ours[t.metric]
		their, haveTheirs := theirs[t.metric]
		if !haveOurs && !haveTheirs {
			continue
		}
		var ratio, goal, result string
		if t.factor > 0 {
			goal = rounded(t.factor) + "x"
		}
		if haveOurs && haveTheirs {
			ratio = rounded(their/our) + "x"
			if t.factor > 0 {
				result = verdict(their/our >= t.factor)
			}
		}
		rows = append(rows, []string{t.metric.name, theirs.cell(t.metric), ours.cell(t.metric), ratio, goal, result})
	}
	return rows
}

// growth compares two of Fairlead's own figures. The second may be at most limit times the first.
type growth struct {
	metric               metric
	first, second, limit float64
}

func (b *bench) printGrowth(title, first, second string, growths ...growth) {
	var rows [][]string
	for _, g := range growths {
		ratio := g.second / g.first
		rows = append(rows, []string{
			g.metric.name, g.metric.unit.format(g.first), g.metric.unit.format(g.second),
			rounded(ratio) + "x", "at most " + rounded(g.limit) + "x", verdict(ratio <= g.limit),
		})
	}
	b.printTable(title, []string{"Work", first, second, "Ratio", "Target", "Result"}, rows)
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func (b *bench) describe(s setup) string {
	return fmt.Sprintf("%d Services, %s", b.services, s)
}

// printTable prints Markdown.
func (b *bench) printTable(title string, header []string, rows [][]string) {
	lines := []string{"### " + title, ""}
	for _, row := range slices.Concat([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows) {
		lines = append(lines, "| "+strings.Join(row, " | ")+" |")
	}
	_, _ = fmt.Fprint(b.out, strings.Join(lines, "\n"), "\n\n")
}
