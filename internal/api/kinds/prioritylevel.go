package kinds

import (
	"cmp"

	flowv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/apiserver/pkg/util/shufflesharding"

	"cluster.local/proa/internal/api/check"
	"cluster.local/proa/internal/semantic"
)

type priorityLevel = flowv1.PriorityLevelConfiguration

func priorityLevels() row {
	limited := func(name string, value func(*flowv1.LimitedPriorityLevelConfiguration) *int32) column[*priorityLevel] {
		c := text[*priorityLevel](name, nil)
		c.cell = func(p *priorityLevel) any {
			if p.Spec.Limited == nil || value(p.Spec.Limited) == nil {
				return orNone("")
			}
			return int64(*value(p.Spec.Limited))
		}
		return c
	}
	queuing := func(name string, value func(*flowv1.QueuingConfiguration) int32) column[*priorityLevel] {
		return limited(name, func(l *flowv1.LimitedPriorityLevelConfiguration) *int32 {
			if l.LimitResponse.Queuing == nil {
				return nil
			}
			return new(value(l.LimitResponse.Queuing))
		})
	}
	return kind[*priorityLevel]{
		Plural: "prioritylevelconfigurations", ClusterScoped: true, Status: true,
		Generation: specOf[*priorityLevel],
		Default:    defaultPriorityLevel,
		Validate:   validatePriorityLevel,
		ValidateStatus: func(f check.Field, p, _ *priorityLevel) {
			types := check.Seen[flowv1.PriorityLevelConfigurationConditionType]{}
			for at, c := range check.Each(f.At("status", "conditions"), p.Status.Conditions) {
				at.At("type").Present(string(c.Type))
				types.Once(at.At("type"), c.Type)
			}
		},
		Columns: columns(
			text("Type", func(p *priorityLevel) string { return string(p.Spec.Type) }),
			limited("NominalConcurrencyShares", func(l *flowv1.LimitedPriorityLevelConfiguration) *int32 { return l.NominalConcurrencyShares }),
			queuing("Queues", func(q *flowv1.QueuingConfiguration) int32 { return q.Queues }),
			queuing("HandSize", func(q *flowv1.QueuingConfiguration) int32 { return q.HandSize }),
			queuing("QueueLengthLimit", func(q *flowv1.QueuingConfiguration) int32 { return q.QueueLengthLimit })),
	}
}

func defaultPriorityLevel(p *priorityLevel) {
	if e := p.Spec.Exempt; e != nil {
		e.NominalConcurrencyShares, e.LendablePercent = cmp.Or(e.NominalConcurrencyShares, new(int32)), cmp.Or(e.LendablePercent, new(int32))
	}
	if l := p.Spec.Limited; l != nil {
		l.NominalConcurrencyShares, l.LendablePercent = cmp.Or(l.NominalConcurrencyShares, new(int32(30))), cmp.Or(l.LendablePercent, new(int32))
		if q := l.LimitResponse.Queuing; q != nil {
			q.Queues, q.HandSize, q.QueueLengthLimit = cmp.Or(q.Queues, 64), cmp.Or(q.HandSize, 8), cmp.Or(q.QueueLengthLimit, 50)
		}
	}
}

func validatePriorityLevel(f check.Field, p *priorityLevel) {
	f, spec := f.At("spec"), &p.Spec
	exempt := spec.Type == flowv1.PriorityLevelEnablementExempt
	if exempt != (p.Name == flowv1.PriorityLevelConfigurationNameExempt) {
		f.At("type").Invalid(spec.Type, "must be 'Exempt' if and only if `name` is 'exempt'")
	}
	if fixed := bootstrap.MandatoryPriorityLevelConfigurationCatchAll; p.Name == fixed.Name && !semantic.Equal(spec, &fixed.Spec) {
		f.Invalid(spec, "spec of '"+p.Name+"' must equal the fixed value")
	}
	if !check.OneOf(f.At("type"), spec.Type, flowv1.PriorityLevelEnablementExempt, flowv1.PriorityLevelEnablementLimited) {
		return
	}
	if e := spec.Exempt; e != nil && f.At("exempt").SetIf(true, exempt, "type is Exempt") {
		check.AtLeast(f.At("exempt", "nominalConcurrencyShares"), e.NominalConcurrencyShares, 0)
		check.Between(f.At("exempt", "lendablePercent"), e.LendablePercent, 0, 100)
	}
	if f.At("limited").SetIf(spec.Limited != nil, !exempt, "type is Limited") {
		validateLimitedLevel(f.At("limited"), spec.Limited)
	}
}

func validateLimitedLevel(f check.Field, l *flowv1.LimitedPriorityLevelConfiguration) {
	check.AtLeast(f.At("nominalConcurrencyShares"), l.NominalConcurrencyShares, 0)
	check.Between(f.At("lendablePercent"), l.LendablePercent, 0, 100)
	check.AtLeast(f.At("borrowingLimitPercent"), l.BorrowingLimitPercent, 0)
	response, at := l.LimitResponse, f.At("limitResponse", "queuing")
	if !check.OneOf(f.At("limitResponse", "type"), response.Type, flowv1.LimitResponseTypeQueue, flowv1.LimitResponseTypeReject) ||
		!at.SetIf(response.Queuing != nil, response.Type == flowv1.LimitResponseTypeQueue, "type is Queue") {
		return
	}
	q := response.Queuing
	check.AtLeast(at.At("queueLengthLimit"), &q.QueueLengthLimit, 1)
	check.Between(at.At("queues"), &q.Queues, 1, 10_000_000)
	check.Between(at.At("handSize"), &q.HandSize, 1, q.Queues)
	if shufflesharding.RequiredEntropyBits(int(q.Queues), int(q.HandSize)) > shufflesharding.MaxHashBits {
		at.At("handSize").Invalid(q.HandSize, "is too large for this many queues to be dealt from one hash")
	}
}
