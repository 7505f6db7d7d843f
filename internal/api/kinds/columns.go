package kinds

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
)

// These stand in a cell for a value that is missing.
const (
	unset   = "<unset>"
	unknown = "<unknown>"
)

// A column is one of those that `kubectl get` prints.
type column[T object] struct {
	metav1.TableColumnDefinition
	cell func(T) any
}

func text[T object](name string, cell func(T) string) column[T] {
	return column[T]{metav1.TableColumnDefinition{Name: name, Type: "string"}, func(obj T) any { return cell(obj) }}
}

func number[T object, N int | int32 | int64](name string, cell func(T) N) column[T] {
	return column[T]{metav1.TableColumnDefinition{Name: name, Type: "integer"}, func(obj T) any { return int64(cell(obj)) }}
}

func flag[T object](name string, cell func(T) bool) column[T] {
	return column[T]{metav1.TableColumnDefinition{Name: name, Type: "boolean"}, func(obj T) any { return cell(obj) }}
}

// wide leaves the column to `-o wide`.
func (c column[T]) wide() column[T] {
	c.Priority = 1
	return c
}

func nameColumn[T object]() column[T] {
	c := text("Name", T.GetName)
	c.Format = "name"
	return c
}

func ageColumn[T object]() column[T] {
	return text("Age", func(obj T) string { return age(obj.GetCreationTimestamp().Time) })
}

func nameAndDate[T object]() []column[T] {
	c := text("Created At", func(obj T) string { return obj.GetCreationTimestamp().UTC().Format(time.RFC3339) })
	c.Type = "date"
	return []column[T]{nameColumn[T](), c}
}

// columns puts a kind's own columns in their usual order: the name, the
// ordinary ones, the age, the wide ones.
func columns[T object](own ...column[T]) []column[T] {
	ordinary := slices.IndexFunc(own, func(c column[T]) bool { return c.Priority > 0 })
	if ordinary < 0 {
		ordinary = len(own)
	}
	return slices.Concat([]column[T]{nameColumn[T]()}, own[:ordinary], []column[T]{ageColumn[T]()}, own[ordinary:])
}

// A printer turns objects and lists into tables.
type printer[T object] []column[T]

func (p printer[T]) ConvertToTable(_ context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	table := &metav1.Table{Rows: []metav1.TableRow{}}
	if o, ok := options.(*metav1.TableOptions); !ok || o == nil || !o.NoHeaders {
		for _, c := range p {
			table.ColumnDefinitions = append(table.ColumnDefinitions, c.TableColumnDefinition)
		}
	}
	addRow := func(item runtime.Object) error {
		row := metav1.TableRow{Object: runtime.RawExtension{Object: item}}
		for _, c := range p {
			row.Cells = append(row.Cells, c.cell(item.(T)))
		}
		table.Rows = append(table.Rows, row)
		return nil
	}
	if one, ok := obj.(T); ok {
		table.ResourceVersion = one.GetResourceVersion()
		return table, addRow(one)
	}
	list, err := meta.ListAccessor(obj)
	if err != nil || !meta.IsListType(obj) {
		return nil, fmt.Errorf("%T cannot be shown as a table", obj)
	}
	table.ResourceVersion, table.Continue, table.RemainingItemCount = list.GetResourceVersion(), list.GetContinue(), list.GetRemainingItemCount()
	return table, meta.EachListItem(obj, addRow)
}

func age(since time.Time) string {
	if since.IsZero() {
		return unknown
	}
	return duration.HumanDuration(time.Since(since))
}

func orNone(s string) string { return cmp.Or(s, "<none>") }

func labelList(set map[string]string) string { return labels.FormatLabels(set) }

// joinEach renders each item and joins the results with commas.
func joinEach[T any](items []T, render func(T) string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = render(item)
	}
	return strings.Join(words, ",")
}

// abridge joins the first three words and counts the others.
func abridge(words []string) string {
	if len(words) <= 3 {
		return strings.Join(words, ",")
	}
	return fmt.Sprintf("%s + %d more...", strings.Join(words[:3], ","), len(words)-3)
}
