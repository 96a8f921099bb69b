package advise

import (
	"fmt"

	"plimsoll/internal/policy"
)

// fitMemory cuts limits on bytes until they add up to no more than memory. Pools that
// saw no bodies give way first, but keep a sixteenth between them for any that may come.
func fitMemory(memory int64, measured, unmeasured []*sized) {
	cut(unmeasured, max(memory-sum(measured), memory/16))
	cut(measured, memory-sum(unmeasured))
}

// cut lowers the limits in proportion.
func cut(limits []*sized, budget int64) {
	total := sum(limits)
	if total <= budget {
		return
	}
	for _, s := range limits {
		*s = sized{
			max(roundDown(int64(float64(s.value)*float64(budget)/float64(total))), 1),
			fmt.Sprintf("cut from %v to fit --memory; %s", policy.Size(s.value), s.evidence),
		}
	}
}

func sum(limits []*sized) (total int64) {
	for _, s := range limits {
		total += s.value
	}
	return total
}
