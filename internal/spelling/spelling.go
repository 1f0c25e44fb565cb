// Package spelling finds the word that somebody meant to type.
package spelling

import (
	"fmt"
	"slices"
	"strings"
)

// Suggest names the known word that is closest to a mistyped one, or else the first few.
func Suggest(word string, known []string) string {
	known = slices.Sorted(slices.Values(known))
	best, least := "", min(len(word)/3+2, 4)
	for _, candidate := range known {
		if len(word) > len(candidate)+least {
			continue
		}
		if d := Distance(strings.ToLower(word), strings.ToLower(candidate)); d < least {
			best, least = candidate, d
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	const most = 16
	if len(known) > most {
		known = append(known[:most:most], "...")
	}
	return "expected one of " + strings.Join(known, ", ")
}

// Distance counts the bytes to add, drop, change or swap with the next to turn a into b.
func Distance(a, b string) int {
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, last, row = last, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(last[j], last[j+1], row[j]) + 1
			if a[i] == b[j] {
				row[j+1] = last[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
