package ledger

// reserveGuess gives a newly admitted entry its Guess, if that can crowd nobody out: it fits at
// once, and the guesses together stay within half of what the lowest priority may use.
// An entry that gets none has to ask for its bytes as they come.
func (b *Book) reserveGuess(e *Entry) {
	s := &b.settings
	switch {
	case e.Guess <= 0 || e.held.Bytes > 0:
	case b.guessed+e.Guess > s.Ceilings[s.Lowest].Bytes/2:
	case s.TenantCap.Bytes > 0 && e.tenant.counted(s.Shadow).Bytes+e.Guess > s.TenantCap.Bytes/2:
	case b.queue.wantsBytes() || b.counted(s.Shadow).Bytes+e.Guess > s.Ceilings[e.Priority].Bytes:
	default:
		e.guessed = e.Guess
		b.guessed += e.guessed
		b.charge(e, Amount{Bytes: e.guessed})
	}
}

// endGuess is for when e's true size is known, or e has gone.
func (b *Book) endGuess(e *Entry) {
	b.guessed -= e.guessed
	e.guessed = 0
}
