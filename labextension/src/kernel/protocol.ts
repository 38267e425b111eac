/** What the kernel and the extension say to each other. The other half is devwidget/ui/lab.py. */

export const TARGET = 'devwidget';
/** Raise it here and in devwidget/host/view.py with every change of these messages. */
export const VERSION = 2;

/** What a move is for. */
export type Activity = 'switch' | 'park' | 'wake' | 'save' | 'load' | 'recover';

/** A line of the notebook. `cell` is an execution count. */
export interface Place {
  frozen_by?: { cell: number; line: number } | null;
  cell_id?: string | null;
}

export interface Framework extends Place {
  state: 'absent' | 'unloaded' | 'imported' | 'frozen' | 'failed';
  devices?: string[];
  source?: string;
  note?: string;
}

export interface Checkpoint {
  cell: number;
  /** In seconds since 1970. */
  time: number;
  size: number;
  without: string[];
}

export interface Status {
  device: string | null;
  worker_pid: number | null;
  frozen: boolean;
  frameworks: Record<string, Framework>;
  pending: Record<string, string | null>;
  kernel: string | null;
  memory_policy: string | null;
  held_by_host: string | null;
  bridging: boolean;
  parked: boolean;
  idle_seconds: number | null;
  why_not_parked: string | null;
  autosave: boolean;
  checkpoint: Checkpoint | null;
  /** Or why there is no newer one. */
  why_no_checkpoint: string | null;
}

/** What a kernel that has loaded devwidget adds to its comm_info reply. */
export interface Announcement {
  version: number;
}

export interface Entry {
  spec: string;
  detail: string;
  usable: boolean;
  section: string | null;
}

export type Settings = Record<string, string>;

export interface Notice extends Place {
  id: number;
  title: string;
  setting: string;
  message: string;
  advice: string;
  /** Its advice names a device that this machine lacks. */
  is_dead_end: boolean;
  cure: { label: string; spec: string } | null;
}

export interface Memory {
  used: number;
  total: number;
  of: string;
}

/** Of a step that takes long. */
export interface Progress {
  fraction: number;
  figures: string;
}

export interface State {
  status: Status;
  spec: string | null;
  devices: { spec: string; name: string; usable: boolean; reason: string | null }[];
  remember: { flags: string[]; settings: Settings } | null;
  menu: { entries: Entry[]; current: string };
  memory: Memory | null;
  switching: { spec: string; step: string; activity: Activity; doing: string; progress?: Progress } | null;
  queued: string | null;
  error: string | null;
  /** The label of a button that goes on without what `error` refuses. */
  retry: string | null;
  summary: string | null;
  /** What a move that no cell asked for has left behind or changed. */
  caveats: string | null;
  /** The text of an offer to recover. After a crash, `error` contains it too. */
  recovery: string | null;
  notices: Notice[];
  /** The model id of the live panel, and the status that its output should keep. */
  panel: string | null;
  panel_table: Record<string, string> | null;
}

/** What waits for the gap between two cells. */
export type Move =
  | { action: 'switch'; spec: string; settings?: Settings }
  | { action: 'apply' | 'restart' | 'retry' | 'recover' | 'park' };

/** The kernel acts once on each ticket. */
export type Ticketed = Move & { ticket: string };

/** The user may soon switch, perhaps to this, so the kernel gets a worker ready. */
export type Expectation = { action: 'expect'; spec?: string };

export type Action =
  | Ticketed
  | { action: 'refresh' | 'dismiss_recovery' | 'dismiss_caveats' | 'wake' }
  | Expectation
  | { action: 'autosave'; on: boolean }
  | { action: 'dismiss'; id: number | null };

/** The spec that brings the notebook back to the host kernel. */
export const OFF = 'off';
/** The entry of a worker that has no selected device. */
export const STAY = 'no device';
