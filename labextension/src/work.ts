import { Link } from './kernel/link';
import { State } from './kernel/protocol';

/** A switch, or a chore such as parking. The kernel gives both a spec, but a chore's is no destination. */
export interface Work {
  spec: string;
  /** Such as "Parking". Null for a switch. */
  chore: string | null;
}

const RESTARTS = ['restart', 'apply', 'a new worker'];
const CHORES = new Map([
  ['park', 'Parking'],
  ['recover', 'Recovering'],
  ['save', 'Saving'],
  ['load', 'Loading'],
]);

export function underWay(state: State | null): (Work & { step: string }) | null {
  if (!state?.switching) {
    return null;
  }
  const { spec, step, activity, doing } = state.switching;
  return { spec, step, chore: activity === 'switch' ? restarting(spec) : doing };
}

export function waiting({ queued: spec, state }: Link): Work | null {
  if (!spec) {
    return null;
  }
  const isDevice = state?.menu.entries.some(one => one.spec === spec); // a plugin may be named "park"
  return { spec, chore: isDevice ? null : (CHORES.get(spec) ?? restarting(spec)) };
}

/** A second click would load the checkpoint twice. */
export function canRecover(link: Link): boolean {
  const isAsked = link.queued === 'recover' || link.state?.switching?.activity === 'recover';
  return Boolean(link.state?.recovery) && !isAsked;
}

export function canPark(state: State | null): boolean {
  return state?.status.parked === false && state.status.worker_pid !== null;
}

function restarting(spec: string): string | null {
  return RESTARTS.includes(spec.split(' --')[0]!) ? 'Restarting' : null;
}
