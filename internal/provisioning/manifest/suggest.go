package manifest

import (
	"fmt"
	"slices"
	"strings"
)

// Suggest names the known word that is closest to a mistyped one, or else the first few.
func Suggest(word string, known []string) string {
	slices.Sort(known)
	best, least := "", min(len(word)/3+2, 4)
	for _, candidate := range known {
		if len(word) > len(candidate)+least {
			continue
		}
		if d := EditDistance(strings.ToLower(word), strings.ToLower(candidate)); d < least {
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

// EditDistance counts the bytes to add, drop or change to turn a into b.
func EditDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
