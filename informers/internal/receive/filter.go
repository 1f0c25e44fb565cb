package receive

// filter names the buckets to the server, if that pays. The watch's choice is noted: a bucket is
// backfilled only once the watch that goes on from here includes it, so that no event falls between the two.
func (s *Source[B]) filter(list bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	var filter string
	if s.resource.Namespaced && s.config.Feeds.MayNarrow(s.size) {
		names = namesOf(s.store.Buckets())
		filter = s.config.Feeds.Only(names)
	}
	if list {
		return filter
	}
	if s.watched = nil; filter != "" {
		s.watched = make(map[string]bool, len(names))
		for _, name := range names {
			s.watched[name] = true
		}
	}
	s.startBackfills()
	return filter
}

// unwatched reports whether the server's filter leaves out a bucket that waits for its backfill.
func (s *Source[B]) unwatched() bool {
	if s.watched == nil {
		return false
	}
	for b := range s.waiting {
		if !s.watched[b.Name()] {
			return true
		}
	}
	return false
}

func namesOf[B Bucket](buckets []B) []string {
	names := make([]string, len(buckets))
	for i, b := range buckets {
		names[i] = b.Name()
	}
	return names
}
