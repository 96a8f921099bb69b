package sim

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
	"time"
)

// service plays a Case's Service and Faults on a clock.
type service struct {
	Service
	clock    *clock
	fault    Fault // the one under way
	replicas []*replica
	beside   *replica // for routes that take no worker
	turn     int
}

// A replica works on all its running jobs at one speed.
type replica struct {
	*service
	roomy   bool
	running agenda // by the progress at which each is done
	waiting []*job
	// progress is the work that each running job could have had so far, as of updated.
	progress, updated time.Duration
	speed             float64
	plans             int // tells the event for the next job's end from those that it replaced
}

type job struct {
	work    time.Duration
	answer  func(ok bool)
	replica *replica
	done    *event
}

func newService(c *Case, clock *clock) *service {
	s := &service{Service: c.Service, clock: clock}
	s.beside = &replica{service: s, roomy: true}
	for range max(s.Replicas, 1) {
		s.replicas = append(s.replicas, &replica{service: s, roomy: s.Workers == 0})
	}
	for _, fault := range c.Faults {
		clock.after(fault.From, func() { s.suffer(fault) })
		clock.after(fault.To, func() {
			if s.fault == fault {
				s.suffer(Fault{})
			}
		})
	}
	return s
}

func (s *service) suffer(fault Fault) {
	s.fault = fault
	for _, r := range append(s.replicas, s.beside) {
		r.change(func() {})
	}
}

// take starts on a request. It calls answer once, unless the job is cancelled.
func (s *service) take(route *Route, work time.Duration, answer func(ok bool)) *job {
	j := &job{work: work, answer: answer, replica: s.beside}
	if !route.NoWorker {
		s.turn++
		j.replica = s.replicas[s.turn%len(s.replicas)]
	}
	r := j.replica
	if route.Fails || s.fault.Failing || s.Backlog > 0 && r.held()-r.workers() >= s.Backlog {
		answer(false)
	} else {
		r.change(func() { r.waiting = append(r.waiting, j) })
	}
	return j
}

// abandon tells the service that j's client has left.
func (j *job) abandon() {
	if r := j.replica; r.Cancels {
		r.change(func() {
			r.waiting = slices.DeleteFunc(r.waiting, func(other *job) bool { return other == j })
			if i := slices.Index(r.running, j.done); i >= 0 {
				heap.Remove(&r.running, i)
			}
		})
	}
}

func (r *replica) held() int { return len(r.running) + len(r.waiting) }

func (r *replica) workers() int {
	if r.roomy {
		return math.MaxInt32
	}
	return cmp.Or(r.fault.Workers, r.Workers)
}

// change brings the progress up to date, makes the edit, and plans the next job's end.
func (r *replica) change(edit func()) {
	r.progress, r.updated = r.progress+scale(r.clock.now-r.updated, r.speed), r.clock.now
	edit()
	for ; len(r.waiting) > 0 && (r.Shares || len(r.running) < r.workers()); r.waiting = r.waiting[1:] {
		j := r.waiting[0]
		if r.Pace != nil {
			j.work = scale(j.work, r.Pace(r.held()))
		}
		j.done = &event{r.progress + j.work, func() { j.answer(true) }}
		heap.Push(&r.running, j.done)
	}
	r.plans++
	if r.speed = r.speedNow(); len(r.running) == 0 || r.speed == 0 {
		return
	}
	plan := r.plans
	r.clock.after(scale(max(r.running[0].at-r.progress, 0), 1/r.speed), func() {
		if plan == r.plans {
			r.change(func() { heap.Pop(&r.running).(*event).do() })
		}
	})
}

func (r *replica) speedNow() float64 {
	if r.fault.Paused {
		return 0
	}
	over := func(jobs int) float64 { return max(float64(jobs)/float64(r.workers()), 1) }
	return 1 / cmp.Or(r.fault.Slower, 1) / over(len(r.running)) / math.Pow(over(r.held()), r.Thrash)
}
