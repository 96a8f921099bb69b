package pools

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/ledger"
	"plimsoll/internal/policy"
)

func TestRemovedPoolIsFreedOnceItIsEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := policy.Parse("", []byte("pools: {gone: {}}"))
		require.NoError(t, err)
		set := New(p, nil)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go set.Record(ctx)
		gone := weak.Make(set.View().Ledger(p.Pools[1]))
		held, err := gone.Value().Admit(ctx, ledger.Request{})
		require.NoError(t, err)

		set.Reload(policy.Default())
		time.Sleep(time.Minute)
		assert.Len(t, slices.Collect(set.Statuses()), 2)
		held.Done()
		time.Sleep(2 * time.Second)
		runtime.GC()
		assert.Nil(t, gone.Value())
	})
}
