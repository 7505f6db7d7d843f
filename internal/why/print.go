package why

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// plain keeps others' text from steering a terminal, or from passing for a line of ours.
func plain(text string) string {
	var out strings.Builder
	for _, r := range strings.TrimRight(text, " \n") {
		switch {
		case r == '\t', r == '\n':
			out.WriteByte(' ')
		case unicode.IsGraphic(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func printSteps(out *strings.Builder, steps []Step) {
	width := 0
	for _, s := range steps {
		width = max(width, min(len(s.About), 48))
	}
	for _, s := range steps {
		fmt.Fprintf(out, "  %-*s  %s\n", width, plain(s.About), plain(s.Says))
	}
}

func printAdvice(out *strings.Builder, advice string) {
	if advice != "" {
		fmt.Fprintf(out, "\nWhat to do: %s\n", plain(advice))
	}
}

// String has the cause in its first line, and the advice in its last.
func (a Answer) String() string {
	var out strings.Builder
	if a.Healthy {
		return fmt.Sprintf("%s is well: %s\n", plain(a.Object), plain(a.Cause))
	}
	fmt.Fprintf(&out, "%s: %s\n", plain(a.Object), plain(a.Cause))
	if len(a.Chain) > 0 {
		out.WriteString("\n")
		printSteps(&out, a.Chain)
	}
	if len(a.Log) > 0 {
		out.WriteString("\nThe end of its log:\n")
	}
	for _, line := range a.Log {
		fmt.Fprintf(&out, "  | %s\n", plain(line))
	}
	printAdvice(&out, a.Advice)
	return out.String()
}

// String has the outcome in its first line. Of the paths that end alike it shows one.
func (p Prediction) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s: %s\n", p.Outcome, plain(p.Summary))
	groups := alike(p.Paths)
	for _, group := range groups {
		out.WriteString("\n")
		if len(groups) > 1 {
			fmt.Fprintf(&out, "%.3g%% %s: %s\n", 100*share(group), group[0].Outcome, plain(group[0].Reason))
		}
		printSteps(&out, group[0].Steps)
		if len(group) > 1 {
			fmt.Fprintf(&out, "  and likewise for %s\n", counted(len(group)-1, "other endpoint"))
		}
	}
	printAdvice(&out, p.Advice)
	return out.String()
}
