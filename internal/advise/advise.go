package advise

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"plimsoll/internal/policy"
)

// fullDay is long enough for traffic to have shown its busy hours.
const fullDay = 24 * time.Hour

// Advise gives the current policy with its limits sized from what some replicas have seen, set to
// enforce. The pools' bytes are cut to fit the memory, unless that is the zero value.
func Advise(current *policy.Policy, replicas []Observation, memory Memory) ([]byte, error) {
	var requests uint64
	var span time.Duration
	var measured, unmeasured []*advice // the advice on bytes, for pools that did and did not see bodies
	var suggestions []string
	sizings := make([]sizing, len(current.Pools))
	for i, pool := range current.Pools {
		seen := make([]Seen, len(replicas))
		for r := range replicas {
			seen[r] = replicas[r].Pools[pool.Name]
		}
		all := total(seen)
		n, _ := all.count()
		requests, span = requests+n, max(span, all.Last)
		sizings[i] = sizePool(pool, seen, current.HeaviestFixed(pool))
		suggestions = append(suggestions, suggest(pool, &all)...)
		if all.Peak.Bytes > 0 {
			measured = append(measured, &sizings[i].bytes)
		} else {
			unmeasured = append(unmeasured, &sizings[i].bytes)
		}
	}
	if requests == 0 {
		return nil, errors.New("the server has seen no traffic, so there is nothing to advise from; is Envoy sending it any?")
	}
	if memory.Size > 0 {
		memory.fit(measured, unmeasured)
	}
	for i, pool := range current.Pools {
		if s := &sizings[i]; s.bytes.value < s.heaviest && memory.Size > 0 {
			suggestions = append(suggestions, fmt.Sprintf(
				"Pool %s has seen a body that weighs %s, which does not fit in --memory. Such bodies will get 413, and senders do not retry that.\n"+
					"Give the service more memory, or have them send less at a time.", pool.Name, policy.Size(s.heaviest).Rounded()))
		}
	}
	text, err := rewrite(current, sizings)
	if err != nil {
		return nil, err
	}
	text = append([]byte(heading(requests, span, len(replicas), suggestions)), text...)
	if _, err := policy.Parse("the advised policy", text); err != nil {
		return nil, fmt.Errorf("these limits do not suit the rest of the policy:\n%w", err)
	}
	return text, nil
}

func heading(requests uint64, span time.Duration, replicas int, suggestions []string) string {
	lines := []string{fmt.Sprintf("Sized from %d requests over %v.", requests, span.Round(time.Second))}
	if replicas > 1 {
		lines[0] = fmt.Sprintf("Sized from %d requests to %d replicas, over %v.", requests, replicas, span.Round(time.Second))
	}
	if span < fullDay {
		lines = append(lines, "That is little to go on: it has not seen a whole day, so busier hours and larger bodies may be to come.")
	}
	for _, s := range suggestions {
		lines = append(append(lines, ""), strings.Split(s, "\n")...)
	}
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(strings.TrimSpace("# "+line) + "\n")
	}
	return text.String()
}

func rewrite(current *policy.Policy, sizings []sizing) ([]byte, error) {
	doc, err := newDocument(current.Text)
	if err != nil {
		return nil, err
	}
	if current.ShadowByDefault {
		doc.set("enforce", "was in shadow", "mode")
	}
	for i, pool := range current.Pools {
		s := &sizings[i]
		// A team that is trying its pool out keeps it in shadow mode until there is something to size it from.
		if pool.OwnMode && pool.Shadow && s.requests.evidence != noTraffic {
			doc.set("enforce", "was in shadow", "pools", pool.Name, "mode")
		}
		if s.maxBody.value > s.bytes.value {
			s.maxBody = advice{s.bytes.value, "no body can be larger than bytes; " + s.maxBody.evidence}
		}
		doc.set(fmt.Sprint(s.requests.value), s.requests.evidence, "pools", pool.Name, "requests")
		doc.set(policy.Size(s.bytes.value).String(), s.bytes.evidence, "pools", pool.Name, "bytes")
		doc.set(policy.Size(s.maxBody.value).String(), s.maxBody.evidence, "pools", pool.Name, "max_body")
		if s.queueSize != nil {
			doc.set(fmt.Sprint(s.queueSize.value), s.queueSize.evidence, "pools", pool.Name, "queue", "size")
		}
	}
	return doc.text()
}
