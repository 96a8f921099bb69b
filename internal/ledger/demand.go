package ledger

// Demand is what a pool's requests have asked for lately, whether or not they got it.
type Demand struct {
	Used Amount
	// Wanted is what each priority holds and waits for: midway between now and its peak
	// since the last look, with what it was refused for want of a queue on top.
	Wanted [NumPriorities]Amount
	// First is the priority of the first waiter, and Need the least limit that would
	// let it in. Need is zero if nobody waits.
	First Priority
	Need  Amount
}

// demand keeps the running figures for Demand.
type demand struct {
	total                Amount
	asked, peak, refused [NumPriorities]Amount
}

func (b *Book) changeDemand(p Priority, by Amount) {
	d := &b.demand
	d.total = d.total.Plus(by)
	b.observed.Peak = b.observed.Peak.Max(d.total)
	d.asked[p] = d.asked[p].Plus(by)
	d.peak[p] = d.peak[p].Max(d.asked[p])
}

// TakeDemand starts the peaks afresh, so it suits only one reader.
func (b *Book) TakeDemand() Demand {
	d := Demand{Used: b.used}
	for p := NumPriorities - 1; p >= 0; p-- {
		both := b.demand.peak[p].Plus(b.demand.asked[p])
		d.Wanted[p] = Amount{both.Requests / 2, both.Bytes / 2}.Plus(b.demand.refused[p])
		if b.queue.levels[p].all.Len() > 0 {
			d.First, d.Need.Requests = Priority(p), 1
		}
	}
	b.demand.peak, b.demand.refused = b.demand.asked, [NumPriorities]Amount{}
	if _, short := b.next(); short != nil {
		d.First, d.Need.Bytes = short.entry.Priority, short.need.Bytes
		if short.lane == topUp {
			d.Need.Bytes += b.used.Bytes
		}
	}
	return d
}
