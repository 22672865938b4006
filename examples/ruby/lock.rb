# frozen_string_literal: true

require 'redis'
require 'securerandom'
require 'socket'

# Locks through redlock-proxy, with redis-rb. Threads may share one Locks.
#
#   lease = locks.acquire('orders', 10_000, wait_ms: 30_000)
#   begin work(lease.fence) ensure lease.release end
class Locks
  TIMEOUT_S = 5

  # Someone else holds the lock.
  class BusyError < StandardError; end
  # Too few masters answered to decide.
  class NoQuorumError < StandardError; end
  # The lease ran out or was broken: someone else may have held the lock since.
  class LostError < StandardError; end

  # One acquisition. Any thread may use it, one at a time.
  Lease = Struct.new(:locks, :name, :token, :fence, :deadline) do
    # @return [Integer] stop before this reaches 0
    def remaining_ms = [(deadline - Locks.now_ms).floor, 0].max

    # Makes the lease last at least ttl_ms from now. (Ruby has taken the name `extend`.)
    # @param ttl_ms [Integer]
    def renew(ttl_ms)
      sent = Locks.now_ms
      validity = locks.call('EXTEND', name, token, ttl_ms, 'RESET')
      self.deadline = sent + validity
      raise LostError, name if validity.zero?
    end

    def release
      self.deadline = 0
      raise LostError, name if locks.call('UNLOCK', name, token).zero?
    end
  end

  # @return [Float]
  def self.now_ms = Process.clock_gettime(Process::CLOCK_MONOTONIC, :float_millisecond)

  # @param url [String]
  def initialize(url)
    @url = url
  end

  # @param name [String]
  # @param ttl_ms [Integer]
  # @param wait_ms [Integer]
  # @return [Lease]
  def acquire(name, ttl_ms, wait_ms: 0)
    sent = Locks.now_ms
    token, validity, fence, waited = call('LOCK', name, ttl_ms, *options(wait_ms), wait_ms:)
    raise BusyError, name unless token

    lease = Lease.new(self, name, token, fence, sent + waited + validity)
    # Clocks drift over a long wait, so take a fresh deadline.
    lease.renew(ttl_ms) if Locks.now_ms - sent > 1000
    lease
  end

  # Sends it again if the connection fails. The lock's ID makes that safe.
  def call(*command, wait_ms: 0)
    call_once(command, wait_ms)
  rescue Redis::BaseConnectionError
    call_once(command, wait_ms)
  end

  private

  def options(wait_ms)
    ['WAIT', wait_ms, 'ID', SecureRandom.hex, 'OWNER', "#{Socket.gethostname}:#{Process.pid}"]
  end

  # On a connection of its own: threads would queue for a shared one.
  def call_once(command, wait_ms)
    read_timeout = TIMEOUT_S + (wait_ms / 1000.0)
    redis = Redis.new(url: @url, timeout: TIMEOUT_S, read_timeout:, reconnect_attempts: 0)
    redis.call(*command)
  rescue Redis::CommandError => e
    raise e.message.start_with?('NOQUORUM') ? NoQuorumError.new(e.message) : e
  ensure
    redis&.close
  end
end
