//go:build !linux

package rig

import "errors"

func raiseLoopback() error { return errors.New("this needs Linux, for a network namespace") }
