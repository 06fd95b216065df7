// The benchmark's Go worker, for redsync and rueidislock. It obeys the `lock` order of
// src/locks.rs.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

// A locker waits for the named lock, and returns the function that releases it.
type locker func(name string) func()

type answer struct {
	Turns   []int   `json:"turns"`
	All     int     `json:"all"`
	WaitsUs []int64 `json:"waits_us"`
}

var ctx = context.Background()

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func address(port int) string {
	return fmt.Sprintf("127.0.0.1:%d", port)
}

func newLocker(variant string, port int) locker {
	if variant == "rueidislock" {
		locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption:   rueidis.ClientOption{InitAddress: []string{address(port)}},
			KeyMajority:    1,
			NoLoopTracking: true,
		})
		check(err)
		return func(name string) func() {
			// Its waiters can miss a release and sleep on a free lock, so each asks again every second.
			for {
				patient, giveUp := context.WithCancel(ctx)
				timer := time.AfterFunc(time.Second, giveUp)
				_, release, err := locks.WithContext(patient, name)
				if timer.Stop() {
					check(err)
					return release
				}
				if err == nil {
					release()
				}
			}
		}
	}
	locks := redsync.New(goredis.NewPool(redis.NewClient(&redis.Options{Addr: address(port)})))
	options := []redsync.Option{redsync.WithTries(math.MaxInt32)}
	if variant == "redsync-short" {
		pause := func(int) time.Duration { return rand.N(10 * time.Millisecond) }
		options = append(options, redsync.WithRetryDelayFunc(pause))
	}
	return func(name string) func() {
		mutex := locks.NewMutex(name, options...)
		check(mutex.Lock())
		return func() {
			_, err := mutex.Unlock()
			check(err)
		}
	}
}

func section(data *redis.Client) {
	count, err := data.Get(ctx, "count").Int64()
	if !errors.Is(err, redis.Nil) {
		check(err)
	}
	check(data.Set(ctx, "count", count+1, 0).Err())
}

func contend(variant string, lock locker, data *redis.Client, tasks int, end time.Time) answer {
	result := answer{Turns: make([]int, tasks), WaitsUs: []int64{}}
	var group sync.WaitGroup
	var merging sync.Mutex
	for task := range tasks {
		name := variant + "-hot"
		if data == nil {
			name = fmt.Sprintf("%s-own-%d", variant, task)
		}
		group.Go(func() {
			var waits []int64
			all := 0
			for ; all == 0 || time.Now().Before(end); all++ {
				asked := time.Now()
				release := lock(name)
				if data != nil {
					waits = append(waits, time.Since(asked).Microseconds())
					section(data)
				}
				release()
			}
			merging.Lock()
			defer merging.Unlock()
			result.Turns[task] = all - 1
			result.All += all
			result.WaitsUs = append(result.WaitsUs, waits...)
		})
	}
	group.Wait()
	return result
}

func main() {
	lockers := map[string]locker{}
	stores := map[int]*redis.Client{0: nil}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		var variant string
		var lockPort, dataPort, tasks, millis int
		_, err := fmt.Sscanf(orders.Text(), "lock %s %d %d %d %d", &variant, &lockPort, &dataPort, &tasks, &millis)
		check(err)
		key := variant + address(lockPort)
		if lockers[key] == nil {
			lockers[key] = newLocker(variant, lockPort)
		}
		if _, known := stores[dataPort]; !known {
			stores[dataPort] = redis.NewClient(&redis.Options{Addr: address(dataPort)})
		}
		end := time.Now().Add(time.Duration(millis) * time.Millisecond)
		check(json.NewEncoder(os.Stdout).Encode(contend(variant, lockers[key], stores[dataPort], tasks, end)))
	}
}
