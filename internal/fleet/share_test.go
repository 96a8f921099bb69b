package fleet

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"plimsoll/internal/ledger"
)

var noThresholds = ledger.Thresholds{100, 100, 100, 100, 100}

// plans has each replica divide, and tell the others its demand.
func plans(limit ledger.Amount, thresholds ledger.Thresholds, demands []ledger.Demand) []plan {
	all := make([]plan, len(demands))
	for range 2 {
		for i := range demands {
			view := fleetView{replicas: int64(len(demands)), limit: limit}
			for j, other := range all {
				for r, wanted := range other.demand {
					for p, amount := range wanted {
						if j != i {
							view.others.demand[r][p] += amount
						}
					}
				}
			}
			all[i] = view.divide(thresholds, &demands[i], false)
		}
	}
	return all
}

func TestDivisionIsWholeAndServesCriticalWorkFirst(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		limit := ledger.Amount{Requests: 1 + random.Int64N(200), Bytes: 1 + random.Int64N(1<<40)}
		thresholds := []ledger.Thresholds{noThresholds, ledger.DefaultThresholds}[random.IntN(2)]
		demands := make([]ledger.Demand, 1+random.IntN(6))
		for i := range demands {
			for range random.IntN(4) {
				demands[i].Wanted[random.IntN(ledger.NumPriorities)] = ledger.Amount{Requests: random.Int64N(limit.Requests), Bytes: random.Int64N(limit.Bytes)}
			}
		}
		all, n := plans(limit, thresholds, demands), int64(len(demands))
		for i := range numQuotas {
			var sum, critical int64
			for _, p := range all {
				sum += p.entitled[i] - p.reserved[i]
				critical += p.demand[i/quotasPerResource][ledger.Critical]
				require.True(t, 0 <= p.entitled[i] && p.entitled[i] <= p.want[i] && p.want[i] <= p.entitled[i]+1, "quota %d of %+v", i, p)
			}
			require.LessOrEqual(t, sum, all[0].total[i], "quota %d", i)
			if i%quotasPerResource != 0 {
				continue
			}
			require.GreaterOrEqual(t, sum, all[0].total[i]-n, "only rounding is lost")
			for _, p := range all {
				if critical <= p.total[i] {
					require.GreaterOrEqual(t, p.want[i], p.demand[i/quotasPerResource][ledger.Critical])
				}
			}
		}
	}
}
