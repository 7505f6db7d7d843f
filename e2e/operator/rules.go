package main

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// rules are the mutating and the validating webhook.
type rules struct{}

func (rules) Default(_ context.Context, g *Greeting) error {
	if g.Spec.Word == "" {
		g.Spec.Word = "hello"
	}
	return nil
}

func (rules) ValidateCreate(_ context.Context, g *Greeting) (admission.Warnings, error) {
	if g.Spec.To == "nobody" {
		return nil, errors.New("nobody cannot be greeted")
	}
	return nil, nil
}

func (rules) ValidateUpdate(_ context.Context, old, g *Greeting) (admission.Warnings, error) {
	if g.Spec.To != old.Spec.To {
		return nil, errors.New("this greeting is for " + old.Spec.To)
	}
	return nil, nil
}

func (rules) ValidateDelete(_ context.Context, g *Greeting) (admission.Warnings, error) {
	return admission.Warnings{g.Spec.To + " will miss it"}, nil
}
