// Package fifo is a queue that holds no memory while it is empty.
package fifo

// Queue is a first-in, first-out queue. Its zero value is empty.
type Queue[T comparable] struct {
	items []T
}

// Len is the number of items waiting.
func (q *Queue[T]) Len() int { return len(q.items) }

// Push adds an item at the back.
func (q *Queue[T]) Push(item T) { q.items = append(q.items, item) }

// Peek returns the front item of a queue that is not empty.
func (q *Queue[T]) Peek() T { return q.items[0] }

// Pop takes the front item.
func (q *Queue[T]) Pop() (item T, ok bool) {
	if len(q.items) == 0 {
		return item, false
	}
	item, q.items[0] = q.items[0], item
	q.items = q.items[1:]
	if len(q.items) == 0 {
		q.items = nil
	}
	return item, true
}
