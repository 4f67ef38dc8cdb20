package object

import (
	"fmt"
	"strings"
)

// suggestion ends a message with the known word that was probably meant, if there is one.
func suggestion(word string, known []string) string {
	if meant := nearest(word, known); meant != "" {
		return fmt.Sprintf("; did you mean %q?", meant)
	}
	return ""
}

// nearest gives the first of the known words that are fewest slips of the keyboard away, or "" if none is close.
func nearest(word string, known []string) string {
	best, bound := "", min(len(word)/4+1, 3)+1
	for _, candidate := range known {
		if max(len(word)-len(candidate), len(candidate)-len(word)) >= bound {
			continue
		}
		if distance := editDistance(strings.ToLower(word), strings.ToLower(candidate)); distance < bound {
			best, bound = candidate, distance
		}
	}
	return best
}

// editDistance counts the insertions, deletions and substitutions that turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
