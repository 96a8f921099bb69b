// Package capacity estimates how many requests a service can work on at once. The adaptive
// limit and advise both go by it.
//
// Load is the number of requests in flight, and slot time is that number summed over time.
//
// The model is a service with a knee. Up to that load, a request takes the usual time for its
// kind. Past it, more load brings no more answers, so each takes longer: at twice the knee,
// twice as long. A [Loss] is that factor, so the knee is the load divided by it.
//
// Three things make load and latency rise together, and only the last calls for a limit:
//
//   - The mix changes. Each [Kind] of request is compared only with itself, so this shows no loss.
//     Requests that far outlast the rest, such as streams, are parked: left out of the load.
//   - The service stalls, or turns slower. Requests are then slow whatever load they met.
//   - A queue forms in the service. Requests are then slower still as the load goes on rising.
//
// A [Meter] cuts a pool's requests into batches, each of which gives a [Sample] of the service at
// one load. It compares those with the usual, which is a running Sample of the service with no
// queue. From that it gives the adaptive limit a [Reading], and keeps a [Record] for advise.
package capacity
