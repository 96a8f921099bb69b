package ledger

// Priority is how important a request is. A smaller value goes first.
type Priority uint8

// The priorities, and their number.
const (
	Critical Priority = iota
	High
	Normal
	Low
	BestEffort

	NumPriorities = iota
)

// Priorities lists them all, the most important first.
var Priorities = [NumPriorities]Priority{Critical, High, Normal, Low, BestEffort}

func (p Priority) String() string {
	return [NumPriorities]string{"critical", "high", "normal", "low", "best-effort"}[p]
}

// Thresholds gives, for each priority, the percentage of a limit at which it is no
// longer admitted. They must not rise as priority falls.
type Thresholds [NumPriorities]int

// DefaultThresholds lets ten slots admit 10, 8, 6, 3 and 1.
var DefaultThresholds = Thresholds{100, 80, 60, 30, 10}

// Ceilings turns the thresholds into amounts of limit.
func (t Thresholds) Ceilings(limit Amount) (ceilings [NumPriorities]Amount) {
	for p, percent := range t {
		ceilings[p] = limit.Percent(percent)
	}
	return ceilings
}
