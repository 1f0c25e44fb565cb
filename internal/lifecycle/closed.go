package lifecycle

// Closed reports whether c is closed, without waiting. Nothing may ever be sent on c.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
