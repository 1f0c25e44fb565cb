package contender

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry/internal/testing/faults"
)

// Serve is the contender's end of the protocol, and the whole life of its process.
func Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	orders, replies := json.NewDecoder(in), json.NewEncoder(out)

	s := &session{job: job{fail: fail, metrics: prometheus.NewRegistry()}}
	if err := orders.Decode(&s.Spec); err != nil {
		return fmt.Errorf("cannot read the contender's spec: %w", err)
	}
	if err := s.prepare(); err != nil {
		return err
	}
	for {
		var o order
		if err := orders.Decode(&o); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read an order: %w", err)
		}
		answer, err := s.obey(ctx, o)
		if err != nil {
			return fmt.Errorf("%s: %w", o, err)
		}
		if err := replies.Encode(answer); err != nil {
			return err
		}
	}
}

// A session is the state of a contender's process.
type session struct {
	job
	entry    entry
	meter    meter
	injector faults.Injector
}

func (s *session) prepare() (err error) {
	s.entry, err = find(s.Name)
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", s.Kubeconfig)
	if err != nil {
		return err
	}
	// Either default would measure the setting and not the design: five requests a
	// second, and a decompressor for every open stream.
	config.QPS, config.DisableCompression = -1, true
	if s.FaultShare > 0 {
		s.injector.Inject(anyFault(), faults.Share(s.FaultShare))
		config = s.injector.Wrap(config)
	}
	s.config = s.meter.requests.Wrap(config)
	s.handler = newHandler(s.Objects)
	return nil
}

func (s *session) obey(ctx context.Context, o order) (answer reply, err error) {
	switch o {
	case orderStart:
		answer.Sync, err = s.start(ctx)
	case orderMeasure:
		answer.Usage, err = s.meter.read(ctx)
		answer.Usage.Seen, _ = s.handler.totals()
	case orderStatus:
		answer.Status, err = s.status()
	case orderArrivals:
		answer.Arrivals = s.handler.takeArrivals()
	case orderJoins:
		answer.Joins = s.handler.takeJoins()
	case orderPulse:
		answer.Pulse.Arrivals = s.handler.countArrivals()
		answer.Pulse.CPU, err = cpuTime()
	case orderReset:
		err = s.meter.reset()
	case orderRelease:
		s.handler.release()
	case orderUseSome:
		s.use(ctx, s.Tenants[:len(s.Tenants)/20])
	case orderUseAll:
		s.use(ctx, s.Tenants)
	case orderCut:
		s.injector.CutWatches(faults.Share(s.FaultShare))
	default:
		err = errors.New("unknown order")
	}
	return answer, err
}

func (s *session) start(ctx context.Context) (time.Duration, error) {
	if err := s.meter.start(s.Profile); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := s.entry.start(ctx, &s.job); err != nil {
		return 0, err
	}
	err := await(ctx, s.handler.complete)
	return time.Since(began), err
}
