package advise

import (
	"fmt"

	"plimsoll/internal/policy"
)

// Memory is what the service has for bodies.
type Memory struct {
	Size policy.Size
	// PerByte is how much of it the service uses for each byte that a body weighs.
	PerByte float64
}

// unmeasuredDivisor keeps a sixteenth of the memory for the pools that saw no bodies, in case some come.
const unmeasuredDivisor = 16

// fit cuts limits on bytes until together they need no more than the memory. Pools that saw no bodies are cut
// first.
func (m Memory) fit(measured, unmeasured []*advice) {
	bytes := int64(float64(m.Size) / m.PerByte)
	m.cut(unmeasured, max(bytes-sum(measured), bytes/unmeasuredDivisor))
	m.cut(measured, bytes-sum(unmeasured))
}

// cut lowers the limits in proportion.
func (m Memory) cut(limits []*advice, budget int64) {
	total, why := sum(limits), "to fit --memory"
	if total <= budget {
		return
	}
	if m.PerByte != 1 {
		why += fmt.Sprintf(", at %v bytes of memory for each byte", m.PerByte)
	}
	for _, s := range limits {
		*s = advice{
			max(roundDown(int64(float64(s.value)*float64(budget)/float64(total))), 1),
			fmt.Sprintf("cut from %v %s; %s", policy.Size(s.value), why, s.evidence),
		}
	}
}

func sum(limits []*advice) (total int64) {
	for _, s := range limits {
		total += s.value
	}
	return total
}
