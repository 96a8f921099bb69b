package ledger

// Demand is what a pool's requests have asked for lately, whether or not they got it.
type Demand struct {
	Used Amount
	// Wanted is what each priority holds and waits for, midway between its present value and its peak since the last
	// TakeDemand. What was refused without a chance to wait is added to that.
	Wanted [NumPriorities]Amount
	// First is the priority of the first waiter, and Need the least limit that would
	// let it in. Need is zero if nobody waits.
	First Priority
	Need  Amount
}

// demand keeps the running figures for Demand.
type demand struct {
	asked, peak, refused [NumPriorities]Amount
}

func (d *demand) change(p Priority, by Amount) {
	d.asked[p] = d.asked[p].Plus(by)
	d.peak[p] = d.peak[p].Max(d.asked[p])
}

// TakeDemand returns the demand and resets its peaks, so it suits only one reader.
func (s *Stats) TakeDemand(b *Book) Demand {
	d := Demand{Used: b.used}
	for p := range d.Wanted {
		both := s.demand.peak[p].Plus(s.demand.asked[p])
		d.Wanted[p] = Amount{both.Requests / 2, both.Bytes / 2}.Plus(s.demand.refused[p])
	}
	s.demand.peak, s.demand.refused = s.demand.asked, [NumPriorities]Amount{}
	d.First, d.Need = b.shortfall()
	return d
}
