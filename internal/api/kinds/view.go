package kinds

import (
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A view is the row of a second version V, in which the stored objects of type T
// are served too. It follows the row of T in the table.
type view[V, T object] struct {
	Show  func(T) V
	Store func(V) T
	// Fields maps what can be selected on to the stored kind's names for it.
	Fields map[string]string
	// Adjust, if set, changes the rules for writes in this version.
	Adjust func(*kind[T])
}

// lists returns an empty list of each version.
func (view[V, T]) lists(scheme *runtime.Scheme) (shown, stored runtime.Object, err error) {
	if shown, err = listOf(scheme, newObject[V]()); err == nil {
		stored, err = listOf(scheme, newObject[T]())
	}
	return shown, stored, err
}

func (v view[V, T]) register(scheme *runtime.Scheme) error {
	gvk, err := kindOf(scheme, newObject[V]())
	if err != nil {
		return err
	}
	shown, stored, err := v.lists(scheme)
	if err != nil {
		return err
	}
	scheme.AddKnownTypes(schema.GroupVersion{Group: gvk.Group, Version: runtime.APIVersionInternal}, newObject[T](), stored)
	return errors.Join(
		addConversion(scheme, v.Show, stored, shown), addConversion(scheme, v.Store, shown, stored),
		scheme.AddFieldLabelConversionFunc(gvk, func(label, value string) (string, string, error) {
			if name, ok := v.Fields[label]; ok {
				return name, value, nil
			}
			return runtime.DefaultMetaV1FieldSelectorConversion(label, value)
		}))
}

// addConversion teaches the scheme one direction, for objects and their lists.
func addConversion[A, B object](scheme *runtime.Scheme, convert func(A) B, listA, listB runtime.Object) error {
	one := func(in, out any, _ conversion.Scope) error {
		reflect.ValueOf(out).Elem().Set(reflect.ValueOf(convert(in.(A))).Elem())
		return nil
	}
	many := func(in, out any, _ conversion.Scope) error {
		from, to := in.(runtime.Object), out.(runtime.Object)
		items, err := meta.ExtractList(from)
		if err != nil {
			return err
		}
		for i, item := range items {
			items[i] = convert(item.(A))
		}
		*listMeta(to) = *listMeta(from)
		return meta.SetList(to, items)
	}
	return errors.Join(scheme.AddConversionFunc(newObject[A](), newObject[B](), one), scheme.AddConversionFunc(listA, listB, many))
}

func listMeta(list runtime.Object) *metav1.ListMeta {
	return member(list, "ListMeta").Addr().Interface().(*metav1.ListMeta)
}

func (v view[V, T]) install(r *Registry) error {
	gvk, err := kindOf(r.Scheme, newObject[V]())
	if err != nil {
		return err
	}
	list, _, err := v.lists(r.Scheme)
	if err != nil {
		return err
	}
	stored, ok := r.resources[reflect.TypeFor[T]()]
	if !ok {
		return fmt.Errorf("%s comes before the kind that it shows", gvk)
	}
	rules := variant(stored, func(k *kind[T]) {
		if v.Adjust != nil {
			v.Adjust(k)
		}
	})
	rules.version = gvk.GroupVersion()
	k := rules.kind
	res := &resource{Store: stored.part(rules).store, version: rules.version, short: k.Short, categories: k.Categories}
	res.CreateStrategy = rules
	r.serve(res.version, k.Plural, res)
	if k.Status {
		r.serveBelow(res, "status", res.part(statusStrategy[T]{rules}))
	}
	r.views = append(r.views, reflect.TypeFor[V]().Elem(), reflect.TypeOf(list).Elem())
	return nil
}
