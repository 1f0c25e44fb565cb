package lease

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// assign returns the replica that should own each shard, given who holds it now.
// Every replica gets the even share, rounded down or up, and a shard moves only
// if its holder is gone or has too many. Rendezvous hashing settles each choice,
// so replicas agree without talking, and go on agreeing while the moves happen.
func assign(holders, replicas []string) []string {
	owners := make([]string, len(holders))
	if len(replicas) == 0 {
		return owners
	}
	room := shares(holders, replicas)
	type bid struct {
		shard   int
		replica string
		score   uint64
	}
	bids := make([]bid, 0, len(holders)*len(replicas))
	for shard := range holders {
		for _, replica := range replicas {
			bids = append(bids, bid{shard, replica, xxhash.Sum64String(replica + "/" + strconv.Itoa(shard))})
		}
	}
	slices.SortFunc(bids, func(a, b bid) int { return cmp.Compare(b.score, a.score) })
	for _, holdersOnly := range []bool{true, false} {
		for _, b := range bids {
			if owners[b.shard] == "" && room[b.replica] > 0 && (!holdersOnly || holders[b.shard] == b.replica) {
				owners[b.shard] = b.replica
				room[b.replica]--
			}
		}
	}
	return owners
}

// shares gives the larger shares to replicas that hold that many already.
func shares(holders, replicas []string) map[string]int {
	base, extra := len(holders)/len(replicas), len(holders)%len(replicas)
	held := map[string]int{}
	for _, holder := range holders {
		held[holder]++
	}
	// How far above the base is left out, or the order would change in mid-hand-over.
	above := func(replica string) int { return min(max(held[replica]-base, 0), 1) }
	ranked := slices.SortedFunc(slices.Values(replicas), func(a, b string) int {
		return cmp.Or(above(b)-above(a), cmp.Compare(a, b))
	})
	shares := make(map[string]int, len(replicas))
	for rank, replica := range ranked {
		shares[replica] = base
		if rank < extra {
			shares[replica]++
		}
	}
	return shares
}
