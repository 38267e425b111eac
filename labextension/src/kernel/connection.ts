import { Kernel, KernelMessage } from '@jupyterlab/services';
import { PromiseDelegate, UUID } from '@lumino/coreutils';

import { ABORTED, LOADING_CODE, OTHER_VERSION, UNLOADED, whyNotLoaded } from './loading';
import { Action, Announcement, State, TARGET, Ticketed, VERSION } from './protocol';
import { Channel, Content, Wire } from './wire';

const PATIENCE_MS = 500;

export interface Listener {
  onState(state: State): void;
  onClosed(error: string | null): void;
}

interface Comm {
  id: string;
  channel: Channel;
}

/** The comm to devwidget in one life of one kernel. A restart calls for a new connection. */
export class Connection {
  /** The kernel's session id, which changes when it restarts. */
  session: string | null = null;
  /** Set once the kernel is known not to have loaded devwidget. */
  isAbsent = false;
  /** The reason, if loading has been tried. */
  whyAbsent: string | null = null;
  private readonly _wire: Wire;
  private _opened = new PromiseDelegate<Comm>();
  private _comm: Comm | null = null;
  private _hasHeard = false;
  private _asking: Promise<Announcement | undefined> | null = null;
  private _loading: Promise<string | null> | null = null;
  private _refused = false;
  private _ended = false;

  constructor(
    private readonly _kernel: Kernel.IKernelConnection,
    private readonly _listener: Listener,
  ) {
    this._wire = new Wire(_kernel);
  }

  /** Connect if devwidget is loaded. Runs no code. Only an `urgent` look gets past a running cell. */
  async look(urgent: boolean): Promise<void> {
    if (this._comm || this._refused) {
      return;
    }
    const answer = (this._asking ??= this._announcement('shell').finally(() => (this._asking = null)));
    if (urgent && (await isSlow(answer)) && !this._ended) {
      this._open(await this._announcement('control'));
    }
    this._open(await answer);
    this.isAbsent = !this._comm && !this._loading;
  }

  /** Load devwidget and connect. Gives the reason if that fails. */
  load(): Promise<string | null> {
    return (this._loading ??= this._load().finally(() => (this._loading = null)));
  }

  /** Load it though nobody has asked, unless that has been tried. */
  async loadUnasked(): Promise<void> {
    if (!(this._comm || this._refused || this._ended) && [null, ABORTED].includes(this.whyAbsent)) {
      await this.load();
    }
  }

  send(action: Action): void {
    if (this._comm) {
      void this._tell(this._comm, action);
    }
  }

  /**
   * Have it take effect before the next cell. On the shell it precedes the cells that are run from now on,
   * and on the control channel it overtakes those that are queued. Resolves once the kernel has read it.
   */
  choose(choice: Ticketed): Promise<unknown> {
    const inTurn = this._tellInTurn(choice);
    const atOnce = this._opened.promise.then(comm => (this._ended ? inTurn : this._tell(comm, choice)));
    return Promise.race([inTurn, atOnce]);
  }

  /** Make the kernel publish a status, which has its session. */
  knock(): void {
    void this._wire.tell('comm_info_request', { target_name: TARGET });
  }

  receive(message: KernelMessage.IMessage): void {
    const { comm_id: id, data } = message.content as { comm_id?: string; data?: Content };
    if (!this._comm || id !== this._comm.id) {
      return;
    }
    if (message.header.msg_type === 'comm_close') {
      this._noteClosed(typeof data?.error === 'string' ? data.error : null);
    } else if (data?.version === VERSION) {
      this._hasHeard = true;
      this._listener.onState(data.state as State);
    }
  }

  /** With `tidy`, the kernel lives on, and should not keep a comm for us. */
  end(tidy: boolean): void {
    if (tidy && this._comm && !this._kernel.isDisposed && this._kernel.connectionStatus === 'connected') {
      this._close(this._comm);
    }
    this._comm = null;
    this._ended = true;
  }

  private async _load(): Promise<string | null> {
    const quiet = { silent: true, store_history: false, allow_stdin: false, stop_on_error: false };
    // Sent together, so that no cell comes between them.
    const [reply, announcement] = await Promise.all([
      this._wire.ask('execute_request', { code: LOADING_CODE, ...quiet }),
      this._announcement('shell'),
    ]);
    this._open(announcement);
    this.isAbsent = announcement?.version !== VERSION;
    const whyNot = announcement ? OTHER_VERSION : whyNotLoaded(reply);
    return (this.whyAbsent = this.isAbsent ? whyNot : null);
  }

  private async _announcement(channel: Channel): Promise<Announcement | undefined> {
    const reply = await this._wire.ask('comm_info_request', { target_name: TARGET }, channel);
    return reply[TARGET] as Announcement | undefined;
  }

  private _open(announcement: Announcement | undefined): void {
    if (!announcement || this._comm || this._ended) {
      return;
    }
    if (announcement.version === VERSION) {
      this._comm = this._openOn('control');
      this._opened.resolve(this._comm);
    } else {
      this._noteClosed(OTHER_VERSION);
    }
  }

  /** After an error, it connects again only if the user asks. */
  private _noteClosed(error: string | null): void {
    this._comm = null;
    this._opened = new PromiseDelegate();
    this._hasHeard = false;
    this._refused = error !== null;
    this.isAbsent = true;
    this.whyAbsent = error ?? UNLOADED;
    this._listener.onClosed(error);
  }

  private _openOn(channel: Channel): Comm {
    const id = UUID.uuid4();
    void this._wire.tell(
      'comm_open',
      { comm_id: id, target_name: TARGET, data: { version: VERSION } },
      channel,
    );
    return { id, channel };
  }

  private _tell({ id, channel }: Comm, data: Action): Promise<unknown> {
    return this._wire.tell('comm_msg', { comm_id: id, data }, channel);
  }

  /** Until devwidget has answered, that takes a comm of its own, sent right behind the loading. */
  private _tellInTurn(choice: Ticketed): Promise<unknown> {
    if (this._comm && this._hasHeard) {
      return this._tell({ ...this._comm, channel: 'shell' }, choice);
    }
    const comm = this._openOn('shell');
    const read = this._tell(comm, choice);
    this._close(comm);
    return read;
  }

  private _close({ id }: Comm): void {
    void this._wire.tell('comm_close', { comm_id: id, data: {} });
  }
}

function isSlow(answer: Promise<unknown>): Promise<boolean> {
  const timer = new Promise<boolean>(resolve => setTimeout(resolve, PATIENCE_MS, true));
  return Promise.race([answer.then(() => false), timer]);
}
