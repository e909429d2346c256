# frozen_string_literal: true

require 'minitest/autorun'
require_relative 'jobs'
require 'sidekiq/api'

class SidekiqTest < Minitest::Test
  def teardown
    stop_worker if @worker
  end

  def test_a_worker_runs_queued_scheduled_and_retried_jobs
    Record.perform_bulk((1..200).map { |n| ['numbers', n] })
    Record.perform_in(1, 'later', 'soon')
    Record.perform_in(3600, 'later', 'distant')
    SucceedOnAttempt.perform_async('flaky', 2)
    SucceedOnAttempt.perform_async('broken', 9)
    assert_equal [202, 2], [Sidekiq::Queue.new.size, Sidekiq::ScheduledSet.new.size]

    @worker = spawn('ruby', '-S', 'sidekiq', '--require', File.join(__dir__, 'jobs.rb'), '--concurrency', '4')
    wait_until('both have failed once') { Sidekiq::RetrySet.new.size == 2 }
    wait_until('the worker is listed') { Sidekiq::ProcessSet.new.size == 1 }
    Sidekiq::RetrySet.new.to_a.each { |job| job.reschedule(Time.now) }
    wait_until('the broken job is dead') { Sidekiq::DeadSet.new.size == 1 }
    wait_until('the flaky job has run again') { Sidekiq.redis { |redis| redis.get('flaky') } == '2' }
    wait_until('the scheduled job has run') { list('later').any? }
    assert_predicate stop_worker, :success?

    assert_equal (1..200).to_a, list('numbers').map(&:to_i).sort
    assert_equal ['soon'], list('later')
    assert_equal 'attempt 2', Sidekiq::DeadSet.new.first['error_message']
    stats = Sidekiq::Stats.new
    assert_equal [205, 3, 1, 0], [stats.processed, stats.failed, stats.scheduled_size, stats.enqueued]
  end

  private

  def list(name)
    Sidekiq.redis { |redis| redis.lrange(name, 0, -1) }
  end

  def stop_worker
    Process.kill('TERM', @worker)
    Process.wait2(@worker).last.tap { @worker = nil }
  end

  def wait_until(what)
    deadline = Time.now + 60
    until yield
      flunk "gave up waiting until #{what}" if Time.now > deadline
      sleep 0.02
    end
  end
end
