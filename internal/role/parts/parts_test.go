package parts

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestAPartThatPanicsRestartsTheProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var set Set
		set.Add("faulty", func(context.Context) error { panic("bug") })
		if err := set.Run(t.Context(), func() {}); !errors.Is(err, ErrRestart) {
			t.Errorf("got %v", err)
		}
	})
}
