# frozen_string_literal: true

ENV['REDIS_URL'] = "redis://127.0.0.1:#{ENV.fetch('TIDELOCK_PORT')}"

require 'sidekiq'

Sidekiq.configure_server { |config| config[:poll_interval_average] = 0.1 }

class Record
  include Sidekiq::Job

  def perform(list, value)
    Sidekiq.redis { |redis| redis.rpush(list, value) }
  end
end

class SucceedOnAttempt
  include Sidekiq::Job
  sidekiq_options retry: 1

  def perform(name, wanted)
    attempt = Sidekiq.redis { |redis| redis.incr(name) }
    raise "attempt #{attempt}" if attempt < wanted
  end
end
